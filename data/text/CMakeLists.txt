find_package(Boost 1.81 CONFIG REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Protobuf REQUIRED)
pkg_check_modules(TEXT_LIBRARIES REQUIRED IMPORTED_TARGET GLOBAL libutf8proc libxxhash libzstd zlib)

target_sources(troupe_data PRIVATE
  chat_format.cpp
  content_digest.cpp
  crew.cpp
  documents.cpp
  encoder.cpp
  file_format.cpp
  fragment_pipeline.cpp
  input_file.cpp
  jinja_parser.cpp
  jinja_render.cpp
  line_reader.cpp
  normalizer.cpp
  sentencepiece.cpp
  shard_folder.cpp
  text_reader.cpp
  token_cache.cpp
  tokenize.cpp
  tokenizer.cpp
  tokenizer_files.cpp
  tokenizer_json.cpp
  tokenizer_rules.cpp
  unicode.cpp
  word_model.cpp
  word_splitter.cpp)
target_link_libraries(troupe_data PRIVATE
  Boost::headers nlohmann_json::nlohmann_json PkgConfig::TEXT_LIBRARIES protobuf::libprotobuf)
# These run once per tokenizer or per folder, and the optimizer would double the time to build them.
set_source_files_properties(
  jinja_parser.cpp shard_folder.cpp token_cache.cpp
  tokenizer_files.cpp
  TARGET_DIRECTORY troupe_data PROPERTIES COMPILE_OPTIONS -O0)
