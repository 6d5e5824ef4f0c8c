#pragma once

#include <cstdint>
#include <exception>

#include "core/error.h"

namespace troupe {

/// How the program ended. Job scripts rely on these numbers.
enum class ExitCode : std::uint8_t {
  kSuccess = 0,
  kFailure = 1,
  /// Settings, arguments or data have to change.
  kBadInput = 2,
  /// Training met a NaN or an infinity.
  kNonFinite = 3,
  /// A signal or the time limit ended the job, which saved first (EX_TEMPFAIL).
  kPreempted = 75,
};

inline ExitCode exit_code_for(const std::exception& error) {
  const bool bad_input = dynamic_cast<const InputError*>(&error) != nullptr;
  return bad_input ? ExitCode::kBadInput : ExitCode::kFailure;
}

}  // namespace troupe
