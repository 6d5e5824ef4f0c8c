target_sources(troupe_training PRIVATE ../state_pieces.cpp)
