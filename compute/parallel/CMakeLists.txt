target_sources(troupe_compute PRIVATE
  cores.cpp host_collectives.cpp mpi_communicator.cpp weight_store.cpp)
