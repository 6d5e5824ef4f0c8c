#include "launcher/commands.h"

namespace troupe::launcher {

void add_launch_command(Command& /*program*/) {}

}  // namespace troupe::launcher
