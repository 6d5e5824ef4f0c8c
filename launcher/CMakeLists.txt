find_package(CLI11 REQUIRED)

add_executable(troupe
  command_line.cpp
  job_environment.cpp
  main.cpp)
target_link_libraries(troupe PRIVATE troupe_core CLI11::CLI11)
set_target_properties(troupe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Arguments are parsed once, and the optimizer would double the time that CLI11 takes to build.
set_source_files_properties(command_line.cpp PROPERTIES
  COMPILE_DEFINITIONS TROUPE_VERSION="${PROJECT_VERSION}" COMPILE_OPTIONS -O0)
