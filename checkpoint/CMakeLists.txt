find_library(LEVELDB_LIBRARY leveldb REQUIRED)
find_package(nlohmann_json REQUIRED)

troupe_library(checkpoint
  SOURCES
    average.cpp
    bundle/data_stream.cpp
    bundle/index.cpp
    bundle/merge.cpp
    bundle/reader.cpp
    bundle/slice.cpp
    bundle/strings.cpp
    bundle/table_reader.cpp
    bundle/thread_team.cpp
    bundle/writer.cpp
    catalog.cpp
    compare.cpp
    copy_buffer.cpp
    job_lock.cpp
    metadata.cpp
    object_graph.cpp
    pins.cpp
    removal.cpp
    restore.cpp
    retention.cpp
    retry.cpp
    run_folder.cpp
    safetensors.cpp
    shard.cpp
    state_graph.cpp
  PUBLIC troupe_core
  PRIVATE troupe_proto ${LEVELDB_LIBRARY} nlohmann_json::nlohmann_json)
set_source_files_properties(compare.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)
# It sees only names and sizes, and nlohmann's templates are slow to optimize.
set_source_files_properties(safetensors.cpp PROPERTIES COMPILE_OPTIONS -Og)
