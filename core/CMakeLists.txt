troupe_library(core
  SOURCES
    dtype.cpp
    error.cpp
    shape.cpp
    suggest.cpp
  PUBLIC fmt::fmt Threads::Threads)
