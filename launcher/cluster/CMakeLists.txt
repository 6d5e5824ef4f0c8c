target_sources(troupe_launcher PRIVATE launch.cpp)
