#include "training/settings_value.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <span>

#include "core/error.h"
#include "core/parse_number.h"
#include "core/suggest.h"

namespace troupe::training {
namespace {

template <class T>
std::optional<T> read_number(std::string_view text) {
  std::string digits(text);
  std::erase(digits, '_');
  const auto value =
      parse_number<T>(std::string_view(digits).substr(digits.starts_with('+') ? 1 : 0));
  return value && std::isfinite(*value) ? value : std::nullopt;
}

/// Also takes "1e5", as far as a double holds whole numbers exactly.
std::optional<std::int64_t> read_integer(std::string_view text) {
  if (const auto exact = read_number<std::int64_t>(text)) return exact;
  // Where a point marks thousands, 2.000 is not 2.
  if (text.ends_with(".000")) return std::nullopt;
  const auto number = read_number<double>(text);
  if (!number || *number != std::trunc(*number) || std::abs(*number) > 0x1p53) return std::nullopt;
  return static_cast<std::int64_t>(*number);
}

/// "H:MM:SS". Two fields are left out: Slurm and a clock read "1:30" differently.
std::optional<double> read_clock(std::string_view text) {
  if (std::ranges::count(text, ':') != 2 || text.find('-') != std::string_view::npos) return {};
  const std::size_t first = text.find(':');
  const std::size_t second = text.rfind(':');
  const auto hours = read_number<double>(text.substr(0, first));
  const auto minutes = read_number<double>(text.substr(first + 1, second - first - 1));
  const auto seconds = read_number<double>(text.substr(second + 1));
  if (!hours || !minutes || !seconds) return std::nullopt;
  return (*hours * 60 + *minutes) * 60 + *seconds;
}

std::optional<double> read_duration(std::string_view text) {
  if (const auto seconds = read_number<double>(text)) return seconds;
  for (const auto& [unit, seconds] : {std::pair{'s', 1}, {'m', 60}, {'h', 3600}, {'d', 86400}}) {
    if (!text.ends_with(unit)) continue;
    if (const auto count = read_number<double>(text.substr(0, text.size() - 1))) {
      return *count * seconds;
    }
  }
  return read_clock(text);
}

template <class T>
T within(const Domain& domain, std::string_view text, std::optional<T> value) {
  if (!value) throw InputError(fmt::format("{:?} is not {}", text, domain.describe()));
  const auto number = static_cast<double>(*value);
  const bool low = domain.excludes_min ? number <= domain.min : number < domain.min;
  const bool high = domain.excludes_max ? number >= domain.max : number > domain.max;
  if (low || high) throw InputError(fmt::format("{} is not {}", text, domain.describe()));
  return *value;
}

/// A shell leaves the tilde in "run.dir=~/out" alone, since a name with a dot is no variable.
std::string expand_home(std::string_view path) {
  const char* const home = std::getenv("HOME");
  if (home == nullptr || !(path == "~" || path.starts_with("~/"))) return std::string(path);
  return home + std::string(path.substr(1));
}

std::string describe_range(const Domain& domain) {
  const std::string lower =
      fmt::format("{} {}", domain.excludes_min ? "above" : "from", domain.min);
  if (domain.max == Domain::kUnbounded) return domain.excludes_min ? lower : lower + " up";
  const std::string_view link = domain.excludes_max ? "to below" : "to";
  // Round limits read better as 1e+09.
  const std::string max = fmt::format("{:.8g}", domain.max);
  return fmt::format("{}{} {} {}", lower, domain.excludes_min ? ", up" : "", link, max);
}

}  // namespace

std::string Domain::describe() const {
  switch (kind) {
    case Kind::kFlag:
      return "true or false";
    case Kind::kInteger:
      return "a whole number " + describe_range(*this);
    case Kind::kNumber:
      return "a number " + describe_range(*this);
    case Kind::kDuration:
      return "seconds, or a time such as 90m, 12h, 2d or 1:30:00";
    case Kind::kChoice:
      return fmt::format("{}", fmt::join(choices(), ", "));
    case Kind::kPath:
      return "a path";
    case Kind::kPaths:
      return "a file, a glob or a list of them";
    case Kind::kText:
      break;
  }
  return "text";
}

Value Domain::parse(std::string_view text) const {
  std::string word(text);
  switch (kind) {
    case Kind::kFlag:
      if (strcasecmp(word.c_str(), "true") == 0) return true;
      if (strcasecmp(word.c_str(), "false") == 0) return false;
      throw InputError(fmt::format("{:?} is not {}", text, describe()));
    case Kind::kInteger:
      return within(*this, text, read_integer(text));
    case Kind::kNumber:
      return within(*this, text, read_number<double>(text));
    case Kind::kDuration:
      return within(*this, text, read_duration(text));
    case Kind::kChoice:
      if (const auto known = choices(); std::ranges::find(known, word) == known.end()) {
        throw InputError(fmt::format("{:?} is unknown; did you mean '{}'? (known: {})", text,
                                     nearest(text, known), describe()));
      }
      break;
    case Kind::kPath:
      return expand_home(text);
    case Kind::kPaths:
      return parse_paths({word});
    case Kind::kText:
      break;
  }
  return word;
}

Value parse_paths(const std::vector<std::string>& paths) {
  std::vector<std::string> expanded;
  for (const std::string& path : paths) {
    if (!path.empty()) expanded.push_back(expand_home(path));
  }
  return expanded;
}

void refuse_if_any(const std::vector<std::string>& problems) {
  constexpr std::size_t kMostShown = 20;
  if (problems.empty()) return;
  if (problems.size() == 1) throw InputError(problems.front());
  const auto shown = std::span(problems).first(std::min(problems.size(), kMostShown));
  throw InputError(fmt::format("{} problems with the settings:\n  {}{}", problems.size(),
                               fmt::join(shown, "\n  "),
                               shown.size() < problems.size() ? "\n  ..." : ""));
}

}  // namespace troupe::training
