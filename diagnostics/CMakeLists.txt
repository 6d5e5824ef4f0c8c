find_package(nlohmann_json REQUIRED)

troupe_library(diagnostics
  SOURCES
    log.cpp
    metrics_file.cpp
    progress.cpp
  PUBLIC troupe_core
  PRIVATE nlohmann_json::nlohmann_json)
