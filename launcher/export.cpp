#include "launcher/commands.h"

namespace troupe::launcher {

void add_export_command(Command& /*program*/) {}

}  // namespace troupe::launcher
