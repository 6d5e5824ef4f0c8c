#include "launcher/ranks.h"

#include <fmt/core.h>
#include <mpi.h>

#include <cstdlib>
#include <memory>

#include "actors/abandon_job.h"
#include "compute/parallel/mpi_communicator.h"
#include "compute/parallel/solo_communicator.h"
#include "core/checksum.h"
#include "core/host_name.h"
#include "diagnostics/log.h"
#include "launcher/job_environment.h"
#include "training/together.h"

namespace troupe::launcher {
namespace {

void start_mpi() {
  if (launched_on_one_host()) {
    // Looking for network fabrics takes a third of a second. What the user has set stays.
    setenv("OMPI_MCA_pml", "ob1", 0);
    setenv("OMPI_MCA_btl", "self,vader", 0);
  }
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  if (provided < MPI_THREAD_SERIALIZED) throw Error("this MPI library does not support threads");
}

/// It comes before all else, as another build may not even make the same collective calls.
void check_ranks(compute::Communicator& communicator) {
  if (communicator.place().size == 1) return training::together(communicator, refuse_lone_task);
  const std::uint32_t checksum = crc32c(local_file_system().map("/proc/self/exe")->bytes());
  training::check_ranks_agree(communicator, "the ranks run different builds of troupe",
                              fmt::format("a program with the checksum {:08x}", checksum));
}

ExitCode run_and_report(compute::Communicator& communicator,
                        const std::function<ExitCode(compute::Communicator&)>& work) {
  const compute::RankPlace place = communicator.place();
  if (place.rank != 0) diagnostics::log().show_only_errors();
  try {
    check_ranks(communicator);
    return work(communicator);
  } catch (const training::JobError& error) {
    if (place.rank == 0) {
      diagnostics::log().error(error.what());
      actors::tell_supervisor({error.what(), error.code()});
    }
    return error.code();
  } catch (const std::exception& error) {
    const std::string reason = training::name_of_rank(place.rank) + ": " + error.what();
    actors::tell_supervisor({reason, exit_code_for(error), host_name()});
    if (place.size == 1) throw;
    diagnostics::log().error(reason);
    MPI_Abort(MPI_COMM_WORLD, static_cast<int>(exit_code_for(error)));
    throw;
  }
}

}  // namespace

ExitCode run_on_ranks(const std::function<ExitCode(compute::Communicator&)>& work) {
  if (!launched_rank()) {
    compute::SoloCommunicator alone;
    return run_and_report(alone, work);
  }
  start_mpi();
  const ExitCode code = run_and_report(*compute::make_mpi_communicator(), work);
  MPI_Finalize();
  return code;
}

}  // namespace troupe::launcher
