target_sources(troupe_compute PRIVATE
  ../cpu/adafactor.cpp adafactor.cpp adamw.cpp optimizer.cpp schedule.cpp)
set_source_files_properties(../cpu/adafactor.cpp TARGET_DIRECTORY troupe_compute
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")
