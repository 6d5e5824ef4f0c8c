// The types of settings' values, and their forms as text.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace troupe::training {

using Value = std::variant<bool, std::int64_t, double, std::string, std::vector<std::string>>;
/// By the name of their setting.
using Values = std::map<std::string, Value, std::less<>>;

/// The values that a setting takes.
struct Domain {
  enum class Kind : std::uint8_t {
    kFlag,
    kInteger,
    kNumber,
    /// Seconds, which may be written with a unit.
    kDuration,
    kChoice,
    kText,
    kPath,
    kPaths,
  };
  static constexpr double kUnbounded = std::numeric_limits<double>::infinity();

  Kind kind = Kind::kText;
  double min = 0;
  double max = kUnbounded;
  bool excludes_min = false;
  bool excludes_max = false;
  /// Lists the choices when asked, as registries may grow after the table is built.
  std::vector<std::string> (*choices)() = nullptr;

  /// As in "a whole number from 1 to 1024".
  [[nodiscard]] std::string describe() const;

  /// Throws InputError that says what is wrong with `text` and what would do instead.
  [[nodiscard]] Value parse(std::string_view text) const;
};

/// The value of a kPaths setting. Empty paths are left out.
Value parse_paths(const std::vector<std::string>& paths);

/// Throws one InputError that lists the problems, if there are any.
void refuse_if_any(const std::vector<std::string>& problems);

}  // namespace troupe::training
