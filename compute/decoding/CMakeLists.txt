target_sources(troupe_compute PRIVATE decoder.cpp decoder_cache.cpp generator.cpp sampling.cpp)
