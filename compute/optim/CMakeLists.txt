target_sources(troupe_compute PRIVATE
  ../cpu/adafactor.cpp ../cpu/muon.cpp ../cpu/strands.cpp
  adafactor.cpp adamw.cpp optimizer.cpp schedule.cpp)
set_source_files_properties(../cpu/adafactor.cpp ../cpu/muon.cpp TARGET_DIRECTORY troupe_compute
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")
