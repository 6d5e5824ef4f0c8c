find_package(nlohmann_json REQUIRED)
find_program(MPIRUN_PROGRAM mpirun REQUIRED)

# For any test that runs the program.
troupe_library(test_process
  SOURCES ../support/process.cpp ../support/training_run.cpp
  PUBLIC troupe_checkpoint
  PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(troupe_test_process PRIVATE
  TROUPE_PROGRAM="$<TARGET_FILE:troupe>" TROUPE_MPIRUN="${MPIRUN_PROGRAM}")
target_compile_options(troupe_test_process PRIVATE -O0)
add_dependencies(troupe_test_process troupe)

troupe_test(end_to_end
  SOURCES checkpoints_test.cpp command_line_test.cpp experiments_test.cpp mistakes_test.cpp
    ranks_test.cpp survival_test.cpp training_test.cpp
  LIBRARIES troupe_test_process nlohmann_json::nlohmann_json)

troupe_test(dumps_end_to_end
  SOURCES dumps_test.cpp LIBRARIES troupe_test_process nlohmann_json::nlohmann_json)
target_compile_definitions(dumps_end_to_end_test PRIVATE TROUPE_TESTS_DIR="${PROJECT_SOURCE_DIR}/tests")

find_package(OpenSSL 3 REQUIRED)
troupe_test(console
  SOURCES console_clients_test.cpp console_test.cpp
  LIBRARIES troupe_actors troupe_test_process nlohmann_json::nlohmann_json OpenSSL::SSL)
