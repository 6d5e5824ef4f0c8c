// How the ranks find the coordinator: its key and address travel through MPI.
#pragma once

#include <string>

#include "actors/console_link.h"
#include "actors/link/link.h"
#include "compute/parallel/communicator.h"

namespace troupe::actors {

/// A new key, the same on all ranks, which call it together. Throws training::JobError.
LinkKey agree_on_key(compute::Communicator& communicator);

/// Makes rank 0's `server` listen, connects each rank's `client` to it, and returns that peer.
/// An empty `listen` means loopback if all ranks share a host, and else every interface.
/// All ranks call it together; the others pass no `server`. Throws training::JobError.
PeerId rendezvous(compute::Communicator& communicator, Link* server, Link& client,
                  const std::string& listen);

/// Makes `server` listen by the same rule as the ranks' link. Throws IoError.
ConsoleAddress open_to_consoles(ConsoleServer& server, const std::string& listen,
                                compute::RankPlace place);

}  // namespace troupe::actors
