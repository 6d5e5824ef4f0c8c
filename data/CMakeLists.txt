troupe_library(data
  SOURCES
    cache_folder.cpp
    corpus.cpp
    dataset.cpp
    example_cache.cpp
    example_file.cpp
    example_readers.cpp
    example_records.cpp
    file_patterns.cpp
    groups.cpp
    order.cpp
    permutation.cpp
    problems/algorithmic.cpp
    problems/encoders.cpp
    problems/problem.cpp
    problems/records.cpp
    problems/text_to_text.cpp
    selection.cpp
    staged_file.cpp
    tabbed_pairs.cpp
    token_file.cpp
    token_stream.cpp
    windows.cpp
  PUBLIC troupe_core
  PRIVATE troupe_proto)
# These only find and name files.
set_source_files_properties(
  cache_folder.cpp corpus.cpp example_cache.cpp problems/records.cpp selection.cpp
  PROPERTIES COMPILE_OPTIONS -Og)

add_subdirectory(text)
