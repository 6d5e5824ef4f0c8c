target_sources(troupe_compute PRIVATE
  cgroups.cpp
  cores.cpp
  counting_backend.cpp
  host_collectives.cpp
  mpi_communicator.cpp
  together.cpp
  transfer_queue.cpp
  weight_store.cpp)
