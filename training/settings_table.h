// The one list of settings. Parsing, help, docs, RUN/config.toml and the resume check all walk it.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "training/settings.h"
#include "training/settings_value.h"

namespace troupe::training {

/// What becomes of a setting when a run goes on from a checkpoint.
enum class OnResume : std::uint8_t {
  /// Carries over; another value is refused.
  kRefused,
  /// Carries over; another value is announced.
  kAccepted,
  /// Carries over; other paths are accepted if they hold the same data.
  kByContent,
  /// Belongs to one launch; another value is announced.
  kPerLaunch,
  /// Neither carried over nor compared.
  kIgnored,
};

struct Setting {
  /// Where the value lives in a Settings.
  struct Field {
    std::function<Value(const Settings&)> get;
    std::function<void(Settings&, const Value&)> set;
  };

  std::string_view name;
  Field field;
  Domain domain;
  OnResume on_resume = OnResume::kRefused;
  std::string_view help;
  /// Describes a default that is not simply the initializer in Settings.
  std::string_view derived_default;

  [[nodiscard]] std::string_view section() const { return name.substr(0, name.find('.')); }
  [[nodiscard]] std::string_view key() const { return name.substr(name.find('.') + 1); }
};

/// Grouped by section.
const std::vector<Setting>& settings_table();

/// Throws InputError that suggests the nearest name.
const Setting& find_setting(std::string_view name);

}  // namespace troupe::training
