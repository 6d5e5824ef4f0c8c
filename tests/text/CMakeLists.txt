add_executable(text_probe probe.cpp)
target_link_libraries(text_probe PRIVATE troupe_data)
target_compile_options(text_probe PRIVATE -O1)

troupe_test(text
  SOURCES reading_test.cpp shards_test.cpp tokenizer_test.cpp
  LIBRARIES troupe_data troupe_test_support PkgConfig::TEXT_LIBRARIES)

troupe_test(text_program
  SOURCES program_test.cpp LIBRARIES troupe_data troupe_test_process PkgConfig::TEXT_LIBRARIES)
target_compile_definitions(text_program_test PRIVATE
  TROUPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}" TROUPE_TEXT_PROBE="$<TARGET_FILE:text_probe>")
add_dependencies(text_program_test text_probe)
