find_package(rapidcheck REQUIRED)

# libfuzzer_entry.cpp is here only to keep it building; libfuzzer/ makes the fuzzer.
troupe_test(fuzz
  SOURCES
    checkpoint_targets.cpp
    data_targets.cpp
    harness.cpp
    job_targets.cpp
    libfuzzer_entry.cpp
    properties_test.cpp
    readers_test.cpp
    tokenizer_targets.cpp
  LIBRARIES troupe_data troupe_diagnostics troupe_hub_files troupe_messages troupe_proto
            troupe_sample_run troupe_test_support PkgConfig::TEXT_LIBRARIES rapidcheck)

troupe_test(names SOURCES names_test.cpp LIBRARIES troupe_diagnostics troupe_test_process)
