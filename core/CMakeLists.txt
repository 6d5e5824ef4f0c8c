find_library(ISAL_LIBRARY isal REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_package(nlohmann_json REQUIRED)

troupe_library(core
  SOURCES
    checksum.cpp
    dtype.cpp
    error.cpp
    file_system.cpp
    file_system_posix.cpp
    foreign_files.cpp
    host_tensor.cpp
    json_tree.cpp
    printable.cpp
    records.cpp
    shape.cpp
    suggest.cpp
    together.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE ${ISAL_LIBRARY} ${UTF8PROC_LIBRARY} nlohmann_json::nlohmann_json)

add_subdirectory(proto)
