#include "launcher/program.h"

#include <exception>
#include <string_view>

#include "diagnostics/log.h"
#include "launcher/commands.h"
#include "launcher/openmp_spin.h"

namespace troupe::launcher {
namespace {

void add_commands(Command& program) {
  add_train_command(program);
  add_launch_command(program);
  add_console_command(program);
  add_eval_command(program);
  add_generate_command(program);
  add_export_command(program);
  add_tokenize_command(program);
  add_datagen_command(program);
  add_ckpt_command(program);
  add_dumps_command(program);
  add_list_command(program);
  add_doctor_command(program);
}

}  // namespace

int run_program(int argc, char** argv) {
  if (const std::string_view command = argc > 1 ? argv[1] : "";
      command == "train" || command == "eval" || command == "generate") {
    restart_with_short_spins(argv);
  }
  try {
    return static_cast<int>(run_command_line(argc, argv, add_commands));
  } catch (const std::exception& error) {
    diagnostics::log().error(error.what());
    return static_cast<int>(exit_code_for(error));
  }
}

}  // namespace troupe::launcher
