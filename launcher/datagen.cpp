#include "launcher/commands.h"

namespace troupe::launcher {

void add_datagen_command(Command& /*program*/) {}

}  // namespace troupe::launcher
