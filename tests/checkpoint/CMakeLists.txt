find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)

troupe_test(checkpoint
  SOURCES
    bundle_test.cpp
    commands_test.cpp
    crash_test.cpp
    fixtures_test.cpp
    run_folder_test.cpp
    sample_run.cpp
    state_test.cpp
  LIBRARIES troupe_checkpoint troupe_test_process troupe_test_support
            nlohmann_json::nlohmann_json OpenSSL::Crypto)
target_compile_definitions(checkpoint_test PRIVATE
  TROUPE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
