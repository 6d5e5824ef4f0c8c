find_package(nlohmann_json REQUIRED)

troupe_test(memory
  SOURCES plan_test.cpp sharding_test.cpp ../compute/thread_ranks.cpp
  LIBRARIES troupe_test_process troupe_training nlohmann_json::nlohmann_json)
