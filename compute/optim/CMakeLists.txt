target_sources(troupe_compute PRIVATE
  adafactor.cpp adamw.cpp muon.cpp muon_jobs.cpp newton_schulz.cpp optimizer.cpp schedule.cpp)
