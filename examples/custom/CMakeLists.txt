# Builds within troupe's tree, or alone against an installed troupe:
#
#     cmake -B build -DCMAKE_BUILD_TYPE=Release && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(custom_troupe LANGUAGES CXX)

if(NOT TARGET troupe::launcher)
  find_package(troupe 0.1 REQUIRED)
  # The program looks for the CUDA module beside itself.
  file(CREATE_LINK ${TROUPE_CUDA_MODULE} ${CMAKE_BINARY_DIR}/libtroupe_cuda.so SYMBOLIC)
endif()

add_executable(custom_troupe main.cpp)
target_link_libraries(custom_troupe PRIVATE troupe::launcher)
set_target_properties(custom_troupe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
