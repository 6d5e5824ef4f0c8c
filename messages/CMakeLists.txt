find_package(cereal REQUIRED)
# CAF 0.17 installs no CMake package.
find_library(CAF_CORE_LIBRARY caf_core REQUIRED)
find_path(CAF_INCLUDE_DIR caf/all.hpp REQUIRED)

troupe_library(messages
  SOURCES wire.cpp
  PUBLIC troupe_core ${CAF_CORE_LIBRARY}
  PRIVATE cereal::cereal)
target_include_directories(troupe_messages SYSTEM PUBLIC ${CAF_INCLUDE_DIR})
# A few messages a second are not worth the time that optimizing Cereal takes.
target_compile_options(troupe_messages PRIVATE -O0)
