#include "launcher/program.h"

#include <fmt/core.h>

#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "diagnostics/log.h"
#include "launcher/commands.h"
#include "launcher/completion.h"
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

ExitCode print_completions(const std::vector<std::string>& words) {
  for (const std::string& word : complete(syntax_of(add_commands), words)) fmt::print("{}\n", word);
  return ExitCode::kSuccess;
}

}  // namespace

int run_program(int argc, char** argv) {
  const std::string_view command = argc > 1 ? argv[1] : "";
  if (command == "train" || command == "eval" || command == "generate") {
    restart_with_short_spins(argv);
  }
  try {
    if (command == "--complete")
      return static_cast<int>(print_completions({argv + 2, argv + argc}));
    return static_cast<int>(run_command_line(argc, argv, add_commands));
  } catch (const std::exception& error) {
    diagnostics::log().error(error.what());
    return static_cast<int>(exit_code_for(error));
  }
}

}  // namespace troupe::launcher
