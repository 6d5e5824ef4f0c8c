find_package(nlohmann_json REQUIRED)

troupe_test(hub
  SOURCES commands_test.cpp safetensors_test.cpp
  LIBRARIES troupe_hub_files troupe_training troupe_test_process troupe_test_support
    nlohmann_json::nlohmann_json)
target_compile_definitions(hub_test PRIVATE TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
