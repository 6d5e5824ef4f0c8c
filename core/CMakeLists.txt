find_library(ISAL_LIBRARY isal REQUIRED)

troupe_library(core
  SOURCES
    checksum.cpp
    dtype.cpp
    error.cpp
    file_system.cpp
    file_system_posix.cpp
    host_tensor.cpp
    printable.cpp
    records.cpp
    shape.cpp
    suggest.cpp
    together.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE ${ISAL_LIBRARY})

add_subdirectory(proto)
