target_sources(troupe_training PRIVATE text_generator.cpp wording.cpp)
