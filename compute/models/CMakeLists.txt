# Each NAME has a file NAME.cpp that defines register_NAME.
set(models
  gpt2
  llama
  lstm_seq2seq
  t5
  transformer)

list(TRANSFORM models REPLACE ".+" "X(\\0)" OUTPUT_VARIABLE entries)
list(JOIN entries " " entries)
file(CONFIGURE OUTPUT built_in.h CONTENT "#define TROUPE_FOR_EACH_MODEL(X) ${entries}\n")
target_include_directories(troupe_compute PRIVATE ${PROJECT_BINARY_DIR})
list(TRANSFORM models APPEND .cpp)
target_sources(troupe_compute PRIVATE ${models} model_config.cpp stack.cpp vocabulary.cpp)
