// What the files of `troupe console` share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launcher/console_session.h"
#include "launcher/report.h"

namespace troupe::launcher {

struct ConsoleArguments {
  /// A checkpoint, a rate, patterns or a command, as the command has it.
  std::string target;
  std::optional<std::string> text;
  std::vector<std::string> assignments;
  bool dry_run = false;
  bool json = false;
  double every = 1;
  std::int64_t count = 0;
};

namespace console {

Report status(ConsoleSession& session, const ConsoleArguments& arguments);
/// Prints as it goes.
ExitCode watch(ConsoleSession& session, const ConsoleArguments& arguments);

Report list(ConsoleSession& session, const ConsoleArguments& arguments);
Report save(ConsoleSession& session, const ConsoleArguments& arguments);
Report pin(ConsoleSession& session, const ConsoleArguments& arguments);
Report unpin(ConsoleSession& session, const ConsoleArguments& arguments);
Report remove(ConsoleSession& session, const ConsoleArguments& arguments);
Report policy(ConsoleSession& session, const ConsoleArguments& arguments);
Report rate(ConsoleSession& session, const ConsoleArguments& arguments);
Report evaluate(ConsoleSession& session, const ConsoleArguments& arguments);
Report dump(ConsoleSession& session, const ConsoleArguments& arguments);
Report pause(ConsoleSession& session, const ConsoleArguments& arguments);
Report resume(ConsoleSession& session, const ConsoleArguments& arguments);
Report stop(ConsoleSession& session, const ConsoleArguments& arguments);

/// As in "keep" for "checkpoint.keep".
inline std::string key_of(const std::string& setting) {
  return setting.substr(setting.find('.') + 1);
}

}  // namespace console
}  // namespace troupe::launcher
