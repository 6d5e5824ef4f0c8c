find_package(nlohmann_json REQUIRED)

troupe_library(hub_files
  SOURCES
    config.cpp
    export_files.cpp
    numbers.cpp
    tensor_names.cpp
    weights.cpp
  PUBLIC troupe_checkpoint troupe_data
  PRIVATE nlohmann_json::nlohmann_json)
# These see only names and sizes, and nlohmann's templates are slow to optimize.
set_source_files_properties(config.cpp export_files.cpp tensor_names.cpp
  PROPERTIES COMPILE_OPTIONS -Og)
set_source_files_properties(numbers.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

target_sources(troupe_training PRIVATE export.cpp saved_model.cpp)
target_link_libraries(troupe_training PRIVATE troupe_hub_files)
