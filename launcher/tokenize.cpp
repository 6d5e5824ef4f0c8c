#include "launcher/commands.h"

namespace troupe::launcher {

void add_tokenize_command(Command& /*program*/) {}

}  // namespace troupe::launcher
