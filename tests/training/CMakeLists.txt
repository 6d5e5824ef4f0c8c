troupe_test(settings SOURCES settings_test.cpp LIBRARIES troupe_settings)
target_compile_definitions(settings_test PRIVATE TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
troupe_test(steps SOURCES steps_test.cpp LIBRARIES troupe_training)
