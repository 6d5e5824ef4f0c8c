// What the files of `troupe ckpt` share.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "launcher/command_line.h"

namespace troupe::launcher {

using Json = nlohmann::ordered_json;

inline constexpr const char* kCheckpointHelp =
    "A run (its newest checkpoint), RUN@best, RUN@N, a checkpoint's folder or a TensorFlow prefix";

/// A command's answer in both of its forms.
struct Report {
  Json json = Json::object();
  std::vector<std::string> lines;
  ExitCode code = ExitCode::kSuccess;
  /// For standard error, in either form.
  std::string error;
};

/// Completes a command: gives it --json, and prints what `make` returns.
void reports(Command& command, std::function<Report()> make);

void print_json(const Json& json);

/// Throws IoError if what was printed cannot be written, as to a full disk.
void flush_output();

/// JSON has no numbers that are not finite, so those become "nan", "inf" and "-inf".
Json json_number(double value);

/// ls, show, cat, verify, tree and diff.
void add_ckpt_readers(Command& ckpt);
/// merge, pin, unpin, rm, rewind and average.
void add_ckpt_writers(Command& ckpt);

}  // namespace troupe::launcher
