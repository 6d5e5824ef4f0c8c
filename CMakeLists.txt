cmake_minimum_required(VERSION 3.25)
project(troupe VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/Toolchain.cmake)
include(cmake/Targets.cmake)
include(CTest)

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

add_subdirectory(core)
add_subdirectory(checkpoint)
add_subdirectory(data)
add_subdirectory(compute)
add_subdirectory(diagnostics)
add_subdirectory(training)
add_subdirectory(messages)
add_subdirectory(actors)
add_subdirectory(launcher)

if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
