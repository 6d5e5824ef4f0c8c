#include <exception>
#include <string_view>

#include "diagnostics/log.h"
#include "launcher/commands.h"
#include "launcher/openmp_spin.h"

namespace troupe::launcher {
namespace {

void add_commands(Command& program) {
  add_train_command(program);
  add_console_command(program);
  add_eval_command(program);
  add_ckpt_command(program);
  add_dumps_command(program);
  add_list_command(program);
  add_doctor_command(program);
}

}  // namespace
}  // namespace troupe::launcher

int main(int argc, char** argv) {
  namespace launcher = troupe::launcher;
  if (const std::string_view command = argc > 1 ? argv[1] : "";
      command == "train" || command == "eval") {
    launcher::restart_with_short_spins(argv);
  }
  try {
    return static_cast<int>(launcher::run_command_line(argc, argv, launcher::add_commands));
  } catch (const std::exception& error) {
    troupe::diagnostics::log().error(error.what());
    return static_cast<int>(troupe::exit_code_for(error));
  }
}
