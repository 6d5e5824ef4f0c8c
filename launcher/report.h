// How commands print their answers, for people or as JSON.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "core/host_tensor.h"
#include "core/metrics.h"
#include "launcher/command_line.h"

namespace troupe::launcher {

using Json = nlohmann::ordered_json;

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

/// Returns its code.
ExitCode print_report(const Report& report, bool as_json);
void print_json(const Json& json);

/// Throws IoError if what was printed cannot be written, as to a full disk.
void flush_output();

/// JSON has no numbers that are not finite, so those become "nan", "inf" and "-inf".
Json json_number(double value);

/// An object with each metric's name after `prefix`. Without a score, it has a null loss.
Json json_score(const std::optional<Score>& score, const std::string& prefix);

/// As in "12.5 MB".
std::string size_text(std::int64_t bytes);

/// With neither, a tensor is printed as rows of text.
struct TensorForm {
  bool raw = false;
  bool json = false;
};

/// Gives a command --raw and --json. `form` must outlive the parsing.
void add_tensor_flags(Command& command, TensorForm& form);

void print_tensor(const HostTensor& tensor, const TensorForm& form);

}  // namespace troupe::launcher
