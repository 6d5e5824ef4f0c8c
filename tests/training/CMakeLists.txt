troupe_test(settings SOURCES settings_test.cpp LIBRARIES troupe_settings)
target_compile_definitions(settings_test PRIVATE TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
troupe_test(steps SOURCES muon_run_test.cpp steps_test.cpp
  LIBRARIES troupe_test_process troupe_training)
