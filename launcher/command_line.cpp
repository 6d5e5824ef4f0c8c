#include "launcher/command_line.h"

#include <CLI/CLI.hpp>
#include <utility>

#include "core/suggest.h"
#include "launcher/job_environment.h"

namespace troupe::launcher {
namespace {

CLI::Option* add_option(CLI::App& app, const std::string& name, const Command::Target& target,
                        const std::string& help) {
  return std::visit([&](auto* value) { return app.add_option(name, *value, help); }, target);
}

/// The innermost command that the arguments named.
const CLI::App& reached_command(const CLI::App& app) {
  const CLI::App* reached = &app;
  while (!reached->get_subcommands().empty()) reached = reached->get_subcommands().front();
  return *reached;
}

std::string usage_problem(const CLI::App& app, const CLI::ParseError& error) {
  const CLI::App& command = reached_command(app);
  std::vector<std::string> known;
  for (const CLI::App* child : command.get_subcommands({})) known.push_back(child->get_name());
  const std::vector<std::string> unused = command.remaining();
  if (!known.empty() && !unused.empty()) return unknown_name_message("command", unused[0], known);

  std::string path;
  for (const CLI::App* part = &command; part != nullptr; part = part->get_parent()) {
    path.insert(0, part->get_name() + " ");
  }
  return std::string(error.what()) + "; see " + path + "--help";
}

}  // namespace

Command Command::subcommand(const std::string& name, const std::string& summary) {
  app_->require_subcommand(1);
  return {*app_->add_subcommand(name, summary), *chosen_};
}

Command& Command::required(const std::string& name, Target target, const std::string& help) {
  add_option(*app_, name, target, help)->required();
  return *this;
}

Command& Command::optional(const std::string& name, Target target, const std::string& help) {
  add_option(*app_, name, target, help);
  return *this;
}

Command& Command::flag(const std::string& name, bool* target, const std::string& help) {
  app_->add_flag(name, *target, help);
  return *this;
}

Command& Command::footer(std::function<std::string()> text) {
  app_->footer(std::move(text));
  return *this;
}

void Command::action(Action action) {
  app_->callback([chosen = chosen_, action = std::move(action)] { *chosen = action; });
}

void Command::action_without_subcommand(Action action) {
  app_->require_subcommand(0, 1);
  app_->callback([app = app_, chosen = chosen_, action = std::move(action)] {
    if (app->get_subcommands().empty()) *chosen = action;
  });
}

ExitCode run_command_line(int argc, const char* const* argv,
                          const std::function<void(Command&)>& declare) {
  CLI::App app("Trains transformers across MPI ranks, on GPUs or CPUs.", "troupe");
  app.set_version_flag("--version", "troupe " TROUPE_VERSION);
  Command::Action chosen;
  Command program(app, chosen);
  declare(program);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    // All ranks have the same arguments, so the first speaks for them.
    if (launched_rank().value_or(0) != 0) return ExitCode::kSuccess;
    if (error.get_exit_code() != 0) throw InputError(usage_problem(app, error));
    app.exit(error);
    return ExitCode::kSuccess;
  }
  return chosen();
}

}  // namespace troupe::launcher
