// Settings as TOML. This is the one place that includes the TOML library.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "training/settings_value.h"

namespace troupe::training {

/// Values by the name of their setting, and what was wrong with the others.
struct Assignments {
  Values values;
  std::vector<std::string> problems;
};

/// Each problem starts with `source` and its line.
Assignments read_toml(std::string_view text, const std::string& source);

/// The values that a name such as "run.seed" takes. Throws InputError for one that is not known.
using DomainOf = std::function<Domain(const std::string& name)>;

/// The same for a file with other names than the settings'.
Assignments read_toml(std::string_view text, const std::string& source, const DomainOf& domain_of);

/// The strings in `text`, if it is a TOML string or an array of them.
std::optional<std::vector<std::string>> read_toml_strings(std::string_view text);

/// The value as it stands after the "=".
std::string to_toml(const Value& value);

}  // namespace troupe::training
