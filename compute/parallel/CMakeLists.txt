target_sources(troupe_compute PRIVATE
  cores.cpp counting_backend.cpp host_collectives.cpp mpi_communicator.cpp weight_store.cpp)
target_sources(troupe_compute PRIVATE together.cpp)
