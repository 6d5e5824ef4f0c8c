// troupe ckpt COMMAND ...
#include "launcher/ckpt.h"

#include <fmt/core.h>

#include <cerrno>
#include <cmath>
#include <cstdio>
#include <memory>

#include "core/printable.h"
#include "diagnostics/log.h"
#include "launcher/commands.h"

namespace troupe::launcher {

void reports(Command& command, std::function<Report()> make) {
  const auto as_json = std::make_shared<bool>(false);
  command.flag("--json", as_json.get(), "Print one JSON object");
  command.action([as_json, make = std::move(make)] {
    const Report report = make();
    if (*as_json) {
      print_json(report.json);
    } else {
      for (const std::string& line : report.lines) fmt::print("{}\n", printable(line));
    }
    flush_output();
    if (!report.error.empty()) diagnostics::log().error(report.error);
    return report.code;
  });
}

void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(-1, ' ', true, Json::error_handler_t::replace));
}

void flush_output() {
  if (std::fflush(stdout) != 0) throw IoError("cannot print", {errno, std::generic_category()});
}

Json json_number(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "nan" : fmt::format("{}", value);
}

void add_ckpt_command(Command& program) {
  Command ckpt =
      program.subcommand("ckpt", "Inspect and manage checkpoints, troupe's and TensorFlow's.");
  add_ckpt_readers(ckpt);
  add_ckpt_writers(ckpt);
}

}  // namespace troupe::launcher
