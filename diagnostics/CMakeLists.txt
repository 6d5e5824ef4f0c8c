find_package(nlohmann_json REQUIRED)

troupe_library(diagnostics
  SOURCES
    dump_dir.cpp
    dump_format.cpp
    dump_notes.cpp
    dump_writer.cpp
    log.cpp
    metrics_file.cpp
    progress.cpp
    score_text.cpp
    tensorboard.cpp
  PUBLIC troupe_core
  PRIVATE troupe_proto nlohmann_json::nlohmann_json)
# It handles a few hundred bytes a dump, and nlohmann's templates are slow to optimize.
set_source_files_properties(dump_notes.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(dump_format.cpp PROPERTIES COMPILE_OPTIONS -O3)
