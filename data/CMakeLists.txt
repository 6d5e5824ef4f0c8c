troupe_library(data
  SOURCES
    dataset.cpp
    file_patterns.cpp
    groups.cpp
    order.cpp
    permutation.cpp
    token_file.cpp
    token_stream.cpp
    windows.cpp
  PUBLIC troupe_core)

add_subdirectory(text)
