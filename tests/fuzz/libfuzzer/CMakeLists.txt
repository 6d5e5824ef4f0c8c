# The fuzzer, as scripts/fuzz builds it: with clang, and from only the sources that it needs.
cmake_minimum_required(VERSION 3.25)
project(troupe_fuzzer LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)

find_package(Protobuf REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET fmt libisal libutf8proc libxxhash libzstd zlib)

file(GLOB schemas ${root}/core/proto/*.proto)
set(generated)
foreach(schema ${schemas})
  cmake_path(GET schema STEM name)
  list(APPEND generated ${PROJECT_BINARY_DIR}/core/proto/${name}.pb.cc)
endforeach()
add_custom_command(OUTPUT ${generated}
  COMMAND protobuf::protoc -I ${root} --cpp_out ${PROJECT_BINARY_DIR} ${schemas}
  DEPENDS ${schemas} VERBATIM)

set(readers)
function(add_readers folder)
  list(TRANSFORM ARGN REPLACE ".+" "${root}/${folder}/\\0.cpp")
  set(readers ${readers} ${ARGN} PARENT_SCOPE)
endfunction()
add_readers(core checksum dtype error file_system file_system_posix foreign_files host_tensor
  json_tree printable records shape suggest)
set(core ${readers})
add_readers(checkpoint catalog copy_buffer metadata object_graph pins retention retry safetensors)
add_readers(checkpoint/bundle index merge reader slice strings table_reader thread_team)
add_readers(data example_readers example_records problems/encoders tabbed_pairs token_file)
add_readers(data/text chat_format documents encoder file_format input_file jinja_parser jinja_render
  line_reader normalizer sentencepiece text_reader tokenizer tokenizer_files tokenizer_json
  tokenizer_rules unicode word_model word_splitter)
add_readers(diagnostics dump_dir dump_format dump_notes)
add_readers(messages wire)

file(GLOB harness ${root}/tests/fuzz/*_targets.cpp)
list(APPEND harness ${root}/tests/fuzz/harness.cpp ${root}/tests/fuzz/libfuzzer_entry.cpp
  ${root}/tests/support/faulty_file_system.cpp)

add_executable(fuzzer ${generated} ${readers} ${harness})
target_include_directories(fuzzer PRIVATE ${root} ${PROJECT_BINARY_DIR})
target_link_libraries(fuzzer PRIVATE PkgConfig::LIBRARIES protobuf::libprotobuf leveldb)
# The library's assertions catch an index that is out of range but still inside an allocation.
target_compile_definitions(fuzzer PRIVATE NDEBUG _GLIBCXX_ASSERTIONS)
target_compile_options(fuzzer PRIVATE -gline-tables-only -w -fsanitize=address)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer,address,undefined -fprofile-instr-generate)
set(instrumented -fsanitize=fuzzer-no-link,undefined -fno-sanitize=vptr,function
  -fno-sanitize-recover=all -fprofile-instr-generate -fcoverage-mapping)
set_source_files_properties(${readers} PROPERTIES COMPILE_OPTIONS "${instrumented}")
# Optimizing instrumented code is slow, so only what all targets lean on is. CXXFLAGS can add more.
set_source_files_properties(${core} PROPERTIES COMPILE_OPTIONS "-O1;${instrumented}")
set_source_files_properties(${generated} PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
