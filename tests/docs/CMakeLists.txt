troupe_test(docs
  SOURCES docs_test.cpp
  LIBRARIES troupe_training troupe_test_process PkgConfig::TEXT_LIBRARIES)
target_compile_definitions(docs_test PRIVATE TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
