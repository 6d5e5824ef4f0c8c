# `cpack` makes troupe, troupe-dev and, if the module is built, troupe-cuda.
set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_CONTACT "The troupe project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "trains transformers across MPI ranks, on GPUs or CPUs")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)

# A package suits only the release whose libraries it was built with.
cmake_host_system_information(RESULT system QUERY DISTRIB_ID)
cmake_host_system_information(RESULT release QUERY DISTRIB_VERSION_ID)
string(REGEX REPLACE "[^A-Za-z0-9.]" "" CPACK_DEBIAN_PACKAGE_RELEASE "1${system}${release}")
set(same_troupe "troupe (= ${PROJECT_VERSION}-${CPACK_DEBIAN_PACKAGE_RELEASE})")

set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME troupe)
set(CPACK_DEBIAN_PROGRAM_DESCRIPTION "The program, its manual, examples and cluster files.")
set(CPACK_DEBIAN_PROGRAM_PACKAGE_DEPENDS openmpi-bin)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_SUGGESTS "troupe-cuda, bash-completion")

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME troupe-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION
    "Headers, libraries and a CMake package, for programs with models of their own.")
file(STRINGS packaging/build-dependencies.txt packages REGEX "^[a-z]")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS packaging/build-dependencies.txt)
list(TRANSFORM packages REPLACE "^libboost-dev$" "libboost-dev (>= 1.81) | libboost1.81-dev")
list(JOIN packages ", " packages)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS "${same_troupe}, ${packages}")

if(TARGET troupe_cuda)
  set(CPACK_DEBIAN_CUDA_PACKAGE_NAME troupe-cuda)
  set(CPACK_DEBIAN_CUDA_DESCRIPTION "The module for NVIDIA GPUs.")
  set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS ${same_troupe})
  # By the names in NVIDIA's repository. They are not required, as CUDA often comes another way.
  set(toolkit ${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR})
  set(packages libcublas-${toolkit})
  if(TROUPE_HAS_CUDNN)
    list(APPEND packages cuda-nvrtc-${toolkit} libcudnn9-cuda-${CUDAToolkit_VERSION_MAJOR})
  endif()
  if(TROUPE_HAS_NCCL)
    list(APPEND packages libnccl2)
  endif()
  list(JOIN packages ", " CPACK_DEBIAN_CUDA_PACKAGE_RECOMMENDS)
endif()

include(CPack)
