#include "launcher/commands.h"

namespace troupe::launcher {

void add_generate_command(Command& /*program*/) {}

}  // namespace troupe::launcher
