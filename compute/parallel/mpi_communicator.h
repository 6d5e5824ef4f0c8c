#pragma once

#include <memory>

#include "compute/parallel/communicator.h"

namespace troupe::compute {

/// All ranks of MPI_COMM_WORLD. MPI must have been started with MPI_THREAD_SERIALIZED or more.
std::unique_ptr<Communicator> make_mpi_communicator();

}  // namespace troupe::compute
