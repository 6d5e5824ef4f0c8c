# A project of its own, which scripts/lint builds with clang: a plugin and a precompiled header that
# make clang-tidy three times as fast, and the file `arguments`, which hands both to clang-tidy.
cmake_minimum_required(VERSION 3.25)
project(troupe_lint LANGUAGES CXX)

file(REAL_PATH ${CMAKE_CXX_COMPILER} compiler)
cmake_path(GET compiler PARENT_PATH programs)
find_path(CLANG_INCLUDE_DIR clang/AST/ASTConsumer.h PATHS ${programs}/../include
          NO_DEFAULT_PATH REQUIRED)
add_library(own_code_only MODULE own_code_only.cpp)
target_include_directories(own_code_only SYSTEM PRIVATE ${CLANG_INCLUDE_DIR})
target_compile_features(own_code_only PRIVATE cxx_std_20)
find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM)
  set_target_properties(own_code_only PROPERTIES CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

# clang refuses the header in a file whose options differ, so every file gets these.
set(common -std=c++20 -O0 -fPIC -fopenmp -pthread -fno-math-errno
    -DNDEBUG -DFMT_SHARED -DGTEST_HAS_PTHREAD=1)
set(header ${CMAKE_CURRENT_BINARY_DIR}/precompiled.pch)
add_custom_command(OUTPUT ${header}
  COMMAND ${CMAKE_CXX_COMPILER} ${common} -w -fpch-instantiate-templates -MD -MF ${header}.d
          -x c++-header ${CMAKE_CURRENT_SOURCE_DIR}/precompiled.h -o ${header}
  DEPENDS ${compiler} DEPFILE ${header}.d VERBATIM)
add_custom_target(precompiled ALL DEPENDS ${header})

# The precompiled headers and the --param of the build itself are for g++.
set(arguments ${common} -include-pch ${header} -Wno-ignored-gch
    -Wno-unused-command-line-argument)
list(TRANSFORM arguments PREPEND --extra-arg=)
list(JOIN arguments "\n" arguments)
file(GENERATE OUTPUT arguments CONTENT "--load=$<TARGET_FILE:own_code_only>\n${arguments}\n")
