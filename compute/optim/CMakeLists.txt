target_sources(troupe_compute PRIVATE adamw.cpp schedule.cpp)
