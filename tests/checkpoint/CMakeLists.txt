find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)

troupe_library(sample_run SOURCES sample_run.cpp PUBLIC troupe_checkpoint)
target_compile_options(troupe_sample_run PRIVATE -O0)

troupe_test(checkpoint
  SOURCES
    bundle_test.cpp
    commands_test.cpp
    crash_test.cpp
    fixtures_test.cpp
    run_folder_test.cpp
    state_test.cpp
    version_test.cpp
  LIBRARIES troupe_sample_run troupe_test_process troupe_test_support
            nlohmann_json::nlohmann_json OpenSSL::Crypto)
target_compile_definitions(checkpoint_test PRIVATE
  TROUPE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
