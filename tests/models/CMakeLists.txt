troupe_test(models SOURCES registry_test.cpp LIBRARIES troupe_compute troupe_data troupe_test_process)
target_compile_definitions(models_test PRIVATE
  TROUPE_CUSTOM_PROGRAM="$<TARGET_FILE:custom_troupe>")
add_dependencies(models_test custom_troupe)
