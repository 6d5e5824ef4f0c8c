troupe_test(diagnostics SOURCES diagnostics_test.cpp LIBRARIES troupe_diagnostics)

find_package(nlohmann_json REQUIRED)
troupe_test(dump SOURCES dump_test.cpp
  LIBRARIES troupe_diagnostics troupe_proto troupe_test_support nlohmann_json::nlohmann_json)
target_compile_definitions(dump_test PRIVATE TROUPE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
