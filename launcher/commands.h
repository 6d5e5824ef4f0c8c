// Each command has a file of its own, a line here and a line in main.cpp.
#pragma once

#include "launcher/command_line.h"

namespace troupe::launcher {


}  // namespace troupe::launcher
