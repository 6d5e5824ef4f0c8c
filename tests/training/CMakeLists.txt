troupe_test(settings SOURCES settings_test.cpp LIBRARIES troupe_settings)
target_compile_definitions(settings_test PRIVATE TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
