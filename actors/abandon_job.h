#pragma once

#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "core/exit_code.h"
#include "diagnostics/log.h"

namespace troupe::actors {

/// Ends this process at once, for when the ranks can no longer leave together. The others follow,
/// by their launcher's hand or on losing the link. Like any kill, it leaves the run fit to resume.
[[noreturn]] inline void abandon_job(std::string_view reason, ExitCode code = ExitCode::kFailure) {
  alarm(5);  // In case the log is on the disk that hangs.
  diagnostics::log().status("");
  diagnostics::log().error(reason);
  std::_Exit(static_cast<int>(code));
}

}  // namespace troupe::actors
