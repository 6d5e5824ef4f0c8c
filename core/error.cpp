#include "core/error.h"

namespace troupe {

IoError::IoError(const std::string& action, std::error_code code)
    : Error(action + ": " + code.message()), code_(code) {}

}  // namespace troupe
