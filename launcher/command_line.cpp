#include "launcher/command_line.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <string_view>
#include <utility>

#include "core/suggest.h"
#include "launcher/completion.h"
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

/// As in "troupe console".
std::string path_of(const CLI::App& command) {
  const CLI::App* parent = command.get_parent();
  return parent == nullptr ? command.get_name() : path_of(*parent) + " " + command.get_name();
}

std::vector<std::string> names_within(const CLI::App& command) {
  std::vector<std::string> names;
  for (const CLI::App* child : command.get_subcommands({})) names.push_back(child->get_name());
  return names;
}

bool has_subcommand(const CLI::App& command, const std::string& name) {
  return std::ranges::count(names_within(command), name) > 0;
}

Syntax describe(const CLI::App& command) {
  Syntax syntax{.name = command.get_name(), .footer = command.get_footer()};
  for (const CLI::Option* option : command.get_options()) {
    (option->get_positional() ? syntax.positionals : syntax.options)
        .push_back({.name = option->get_name(),
                    .help = option->get_description(),
                    .takes_value = option->get_items_expected_max() > 0,
                    .repeats = option->get_items_expected_max() > 1});
  }
  for (const CLI::App* child : command.get_subcommands({})) {
    syntax.subcommands.push_back(describe(*child));
  }
  return syntax;
}

std::string unknown_command(const CLI::App& command, const std::string& name) {
  std::vector<std::string> meant;
  if (name == "sample" && has_subcommand(command, "generate")) meant.emplace_back("generate");
  for (const CLI::App* child : command.get_subcommands({})) {
    if (!has_subcommand(*child, name)) continue;
    std::string& words = meant.emplace_back(child->get_name());
    for (const Syntax::Argument& before : describe(*child).positionals) words += " " + before.name;
    words += " " + name;
  }
  if (meant.empty()) return unknown_name_message("command", name, names_within(command));
  for (std::string& words : meant) words = fmt::format("`{} {}`", path_of(command), words);
  return fmt::format("unknown command '{}'; did you mean {}?", name, fmt::join(meant, " or "));
}

std::string usage_problem(const CLI::App& command, const CLI::ParseError& error) {
  const std::vector<std::string> unused = command.remaining();
  if (!unused.empty() && !names_within(command).empty()) return unknown_command(command, unused[0]);
  for (const std::string& word : unused) {
    const std::string name = word.substr(0, word.find('='));
    if (name.starts_with("--") && name.find('.') != std::string::npos) {
      return fmt::format("settings have no dashes: write {}=VALUE", name.substr(2));
    }
  }
  return fmt::format("{}; see {} --help", error.what(), path_of(command));
}

/// Turns `help COMMAND...` into `COMMAND... --help`, unless `help` is a command itself.
std::vector<const char*> arguments_for(const CLI::App& app, int argc, const char* const* argv) {
  std::vector<const char*> words(argv, argv + argc);
  if (argc > 1 && words[1] == std::string_view("help") && !has_subcommand(app, "help")) {
    words.erase(words.begin() + 1);
    words.push_back("--help");
  }
  return words;
}

/// The program with its commands declared, and the action that parsing has chosen.
struct Parser {
  explicit Parser(const std::function<void(Command&)>& declare) {
    app.set_version_flag("--version", "troupe " TROUPE_VERSION);
    Command program(app, chosen);
    declare(program);
  }

  CLI::App app{"Trains transformers across MPI ranks, on GPUs or CPUs.", "troupe"};
  Command::Action chosen;
};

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

Syntax syntax_of(const std::function<void(Command&)>& declare) {
  return describe(Parser(declare).app);
}

ExitCode run_command_line(int argc, const char* const* argv,
                          const std::function<void(Command&)>& declare) {
  Parser parser(declare);
  CLI::App& app = parser.app;
  try {
    const std::vector<const char*> words = arguments_for(app, argc, argv);
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::ParseError& error) {
    // All ranks have the same arguments, so the first speaks for them.
    if (launched_rank().value_or(0) != 0) return ExitCode::kSuccess;
    if (error.get_exit_code() == 0) {
      app.exit(error);
      return ExitCode::kSuccess;
    }
    const CLI::App& command = reached_command(app);
    if (command.get_require_subcommand_min() > 0 && command.remaining().empty()) {
      fmt::print(stderr, "{}", app.help());
      return ExitCode::kBadInput;
    }
    throw InputError(usage_problem(command, error));
  }
  return parser.chosen();
}

}  // namespace troupe::launcher
