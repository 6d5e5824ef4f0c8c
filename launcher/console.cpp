// troupe console RUN [COMMAND ...]
#include "launcher/console.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <memory>

#include "checkpoint/catalog.h"
#include "core/suggest.h"
#include "diagnostics/log.h"
#include "launcher/commands.h"
#include "launcher/console_prompt.h"

namespace troupe::launcher {
namespace {

using Perform = std::function<ExitCode(ConsoleSession&, const ConsoleArguments&)>;

struct Verb {
  std::string name;
  std::string usage;
  std::string summary;
  Perform perform;
  std::function<void(Command&, ConsoleArguments&)> declare = [](Command&, ConsoleArguments&) {};
};

Perform printing(Report (*make)(ConsoleSession&, const ConsoleArguments&)) {
  return [make](ConsoleSession& session, const ConsoleArguments& arguments) {
    return print_report(make(session, arguments), arguments.json);
  };
}

void takes_checkpoint(Command& command, ConsoleArguments& given) {
  command.required("CKPT", &given.target, "A step, best or latest");
}

Report help(ConsoleSession& session, const ConsoleArguments& arguments);

const std::vector<Verb>& verbs() {
  using Given = ConsoleArguments;
  static const std::vector<Verb> all = {
      {"status", "", "Show the step, the speed, each rank and the save.",
       printing(console::status)},
      {"watch", "[--every S] [--count N]", "Show the status live, with a loss curve.",
       console::watch,
       [](Command& command, Given& given) {
         command.optional("--every", &given.every, "Seconds between looks; 1 by default")
             .optional("--count", &given.count, "Leave after so many looks");
       }},
      {"ls", "", "List the checkpoints, and why each is kept.", printing(console::list)},
      {"save", "[--pin TEXT]", "Save, and answer once it is durable.", printing(console::save),
       [](Command& command, Given& given) {
         command.optional("--pin", &given.text, "Pin the checkpoint, with this note");
       }},
      {"pin", "CKPT [TEXT]", "Keep a checkpoint: a step, best or latest.", printing(console::pin),
       [](Command& command, Given& given) {
         takes_checkpoint(command, given);
         command.optional("TEXT", &given.text, "A note for its PINNED file");
       }},
      {"unpin", "CKPT", "Take a checkpoint's pin away.", printing(console::unpin),
       takes_checkpoint},
      {"rm", "CKPT", "Remove a checkpoint that is not pinned.", printing(console::remove),
       takes_checkpoint},
      {"policy", "[KEY=VALUE...] [--dry-run]", "Show or change when to save and what to keep.",
       printing(console::policy),
       [](Command& command, Given& given) {
         command.optional("SETTINGS", &given.assignments, "Checkpoint settings, as in keep=5")
             .flag("--dry-run", &given.dry_run, "Only list what it would remove");
       }},
      {"lr", "[PEAK | xFACTOR]", "Show or rescale the learning rate's schedule.",
       printing(console::rate),
       [](Command& command, Given& given) {
         command.optional("RATE", &given.target, "A new optimizer.lr, or a factor as in x0.5");
       }},
      {"eval", "", "Evaluate on the held-out data.", printing(console::evaluate)},
      {"dump", "[PATTERN]", "Dump the next step's tensors.", printing(console::dump),
       [](Command& command, Given& given) {
         command.optional("PATTERN", &given.target, "Names, as in debug.watch");
       }},
      {"pause", "", "Hold all ranks between two steps.", printing(console::pause)},
      {"resume", "", "Go on, or take back a stop that was left.", printing(console::resume)},
      {"stop", "", "Save, and end the job with code 0.", printing(console::stop)},
      {"help", "[COMMAND]", "List the commands; COMMAND --help says more.", printing(help),
       [](Command& command, Given& given) { command.optional("COMMAND", &given.target, ""); }},
  };
  return all;
}

Words verb_names() {
  Words names;
  for (const Verb& verb : verbs()) names.push_back(verb.name);
  return names;
}

Report help(ConsoleSession& /*session*/, const ConsoleArguments& arguments) {
  Report report;
  for (const Verb& verb : verbs()) {
    if (!arguments.target.empty() && arguments.target != verb.name) continue;
    report.json[verb.name] = {{"usage", verb.usage}, {"summary", verb.summary}};
    report.lines.push_back(fmt::format("{:34} {}", verb.name + " " + verb.usage, verb.summary));
  }
  if (report.lines.empty()) {
    throw InputError(unknown_name_message("command", arguments.target, verb_names()));
  }
  return report;
}

void add_verbs(Command& parent, const std::shared_ptr<ConsoleArguments>& given,
               const std::function<ConsoleSession&()>& session) {
  for (const Verb& verb : verbs()) {
    Command command = parent.subcommand(verb.name, verb.summary);
    verb.declare(command, *given);
    command.flag("--json", &given->json, "Print one JSON object");
    command.action([&verb, given, session] { return verb.perform(session(), *given); });
  }
}

Words completions(const Path& run, const Words& before) {
  Words words;
  if (before.empty() || before == Words{"help"}) {
    words = verb_names();
    if (before.empty()) words.emplace_back("quit");
    return words;
  }
  const std::string& verb = before.front();
  if (before.size() == 1 && (verb == "pin" || verb == "unpin" || verb == "rm")) {
    words = {"best", "latest"};
    for (const std::int64_t step : checkpoint::list_steps(local_file_system(), run)) {
      words.push_back(std::to_string(step));
    }
    return words;
  }
  if (verb == "policy") {
    words = {"--dry-run"};
    for (const std::string& name : training::policy_names()) {
      words.push_back(console::key_of(name) + "=");
    }
  }
  if (verb == "save") words = {"--pin"};
  if (verb == "watch") words = {"--every", "--count"};
  words.emplace_back("--json");
  return words;
}

ExitCode run_line(ConsoleSession& session, const Words& words, bool json) {
  std::vector<const char*> line = {"troupe"};
  for (const std::string& word : words) line.push_back(word.c_str());
  const auto given = std::make_shared<ConsoleArguments>(ConsoleArguments{.json = json});
  return run_command_line(static_cast<int>(line.size()), line.data(), [&](Command& program) {
    add_verbs(program, given, [&]() -> ConsoleSession& { return session; });
  });
}

/// A person goes on after an error. A script ends there, as its next line may count on this one.
ExitCode converse(ConsoleSession& session, bool json) {
  const bool is_person = isatty(STDIN_FILENO) == 1;
  Prompt prompt(session.run() / "console.history", std::bind_front(completions, session.run()));
  if (is_person) {
    catch_interrupts();
    fmt::print("`help` lists the commands, Tab completes, and `quit` leaves the job running.\n");
  }
  while (true) {
    try {
      const std::optional<Words> words = prompt.read();
      if (!words || *words == Words{"quit"} || *words == Words{"exit"}) return ExitCode::kSuccess;
      was_interrupted();  // One at the prompt is spent.
      if (!words->empty()) run_line(session, *words, json);
    } catch (const Error& error) {
      if (!is_person) throw;
      diagnostics::log().error(error.what());
    }
  }
}

}  // namespace

void add_console_command(Command& program) {
  struct Chosen {
    std::string run;
    std::optional<ConsoleSession> session;
  };
  const auto chosen = std::make_shared<Chosen>();
  const auto given = std::make_shared<ConsoleArguments>();
  const auto session = [chosen]() -> ConsoleSession& {
    return chosen->session.emplace(chosen->run);
  };
  Command console = program.subcommand("console", "Look at a run and steer it while it trains.");
  console.required("RUN", &chosen->run, "The run's folder")
      .flag("--json", &given->json, "Print JSON");
  add_verbs(console, given, session);
  console.action_without_subcommand([session, given] { return converse(session(), given->json); });
}

}  // namespace troupe::launcher
