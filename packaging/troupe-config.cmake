# find_package(troupe) defines the library troupe::launcher, which brings all the others, and
# TROUPE_CUDA_MODULE, the path at which the CUDA module is if it is installed.
include(CMakeFindDependencyMacro)

# The libraries are static, so a program links all that they use.
set(MPI_CXX_SKIP_MPICXX ON)
find_dependency(MPI COMPONENTS CXX)
find_dependency(OpenMP COMPONENTS CXX)
find_dependency(Boost 1.81 CONFIG)
find_dependency(CLI11)
find_dependency(OpenSSL 3)
find_dependency(Protobuf)
find_dependency(Threads)
find_dependency(cereal)
find_dependency(fmt)
find_dependency(hwy)
find_dependency(nlohmann_json)
find_dependency(tomlplusplus)
find_dependency(PkgConfig)
pkg_check_modules(LIBEDIT REQUIRED IMPORTED_TARGET libedit)
pkg_check_modules(TEXT_LIBRARIES REQUIRED IMPORTED_TARGET libutf8proc libxxhash libzstd zlib)

include(${CMAKE_CURRENT_LIST_DIR}/troupe-targets.cmake)
cmake_path(SET TROUPE_CUDA_MODULE NORMALIZE
           "${CMAKE_CURRENT_LIST_DIR}/../../troupe/libtroupe_cuda.so")
