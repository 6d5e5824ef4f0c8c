troupe_library(core
  SOURCES
    dtype.cpp
    error.cpp
    printable.cpp
    shape.cpp
    suggest.cpp
  PUBLIC fmt::fmt Threads::Threads)
