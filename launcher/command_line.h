// How commands declare their arguments. CLI11 does the parsing behind this header, as it would add
// some fifteen seconds to the build of each command's file.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/exit_code.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace troupe::launcher {

/// A handle on the program, a command or a subcommand.
class Command {
 public:
  /// Where a value is stored. It must outlive the parsing, so let the action own it.
  using Target = std::variant<std::string*, std::optional<std::string>*, std::vector<std::string>*,
                              std::int64_t*, double*>;
  /// What an action throws is printed, and sets the exit code.
  using Action = std::function<ExitCode()>;

  Command(CLI::App& app, Action& chosen) : app_(&app), chosen_(&chosen) {}

  /// A command that has subcommands needs one of them.
  Command subcommand(const std::string& name, const std::string& summary);

  // A name with dashes, such as "--to", is an option. Any other, such as "RUN", is positional.
  Command& required(const std::string& name, Target target, const std::string& help);
  Command& optional(const std::string& name, Target target, const std::string& help);
  Command& flag(const std::string& name, bool* target, const std::string& help);

  /// Text for the end of --help, made only when it is shown.
  Command& footer(std::function<std::string()> text);
  /// What to do once the arguments are stored.
  void action(Action action);
  /// Call it after `subcommand`, to make them optional: what to do if none is named.
  void action_without_subcommand(Action action);

 private:
  CLI::App* app_;
  Action* chosen_;
};

/// Parses the arguments against what `declare` adds to the program, and runs the chosen action.
ExitCode run_command_line(int argc, const char* const* argv,
                          const std::function<void(Command&)>& declare);

}  // namespace troupe::launcher
