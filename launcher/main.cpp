#include <fmt/core.h>

#include <exception>

#include "core/printable.h"
#include "launcher/commands.h"

namespace troupe::launcher {
namespace {

void add_commands([[maybe_unused]] Command& program) {
}

}  // namespace
}  // namespace troupe::launcher

int main(int argc, char** argv) {
  using namespace troupe;  // NOLINT(google-build-using-namespace)
  try {
    return static_cast<int>(launcher::run_command_line(argc, argv, launcher::add_commands));
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", printable(error.what()));
    return static_cast<int>(exit_code_for(error));
  }
}
