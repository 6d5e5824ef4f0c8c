#include "launcher/openmp_spin.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

namespace troupe::launcher {

void restart_with_short_spins(char** argv) {
  // Under the last three the runtime has bound this thread, and a restart would inherit that.
  for (const char* name :
       {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY", "OMP_PLACES", "OMP_PROC_BIND", "GOMP_CPU_AFFINITY"}) {
    if (std::getenv(name) != nullptr) return;
  }
  // About 50 microseconds, which outlasts most gaps between two kernels.
  setenv("GOMP_SPINCOUNT", "3000", 0);
  // By its real path, which the process takes its name from. If this fails, spins stay long.
  std::error_code unknown;
  execv(std::filesystem::read_symlink("/proc/self/exe", unknown).c_str(), argv);
}

}  // namespace troupe::launcher
