target_sources(troupe_compute PRIVATE adamw.cpp optimizer.cpp schedule.cpp)
