target_sources(troupe_compute PRIVATE
  ../cpu/adafactor.cpp ../cpu/muon.cpp ../cpu/strands.cpp
  adafactor.cpp adamw.cpp muon.cpp muon_jobs.cpp newton_schulz.cpp optimizer.cpp schedule.cpp)
set_source_files_properties(../cpu/adafactor.cpp TARGET_DIRECTORY troupe_compute
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")
# A loop's tail could fuse other products than its body, and where a tail lies depends on the ranks.
set_source_files_properties(../cpu/muon.cpp TARGET_DIRECTORY troupe_compute
  PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno;-ffp-contract=off")
