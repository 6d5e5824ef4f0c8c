find_package(Protobuf REQUIRED)

set(generated)
foreach(schema checkpoint event example tensorflow)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${schema}.pb)
  add_custom_command(OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${PROJECT_BINARY_DIR}
            ${CMAKE_CURRENT_SOURCE_DIR}/${schema}.proto
    DEPENDS ${schema}.proto VERBATIM)
  list(APPEND generated ${stem}.cc)
endforeach()

troupe_library(proto SOURCES ${generated} PUBLIC protobuf::libprotobuf)
target_include_directories(troupe_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}>)
target_compile_options(troupe_proto PRIVATE -O1 -w)
