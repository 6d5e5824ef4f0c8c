#include "data/tabbed_pairs.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "data/text/line_reader.h"

namespace troupe::data {
namespace {

/// Nothing unless the field is quoted by the rules of CSV.
std::optional<std::string> unquoted(std::string_view field) {
  if (field.size() < 2 || field.front() != '"' || field.back() != '"') return std::nullopt;
  field = field.substr(1, field.size() - 2);
  std::string text;
  for (std::size_t i = 0; i < field.size(); ++i) {
    if (field[i] == '"') {
      if (!field.substr(i).starts_with(R"("")")) return std::nullopt;
      ++i;
    }
    text += field[i];
  }
  return text;
}

}  // namespace

TabbedPairs::TabbedPairs(FileSystem& fs, const Path& file) {
  constexpr int kLinesSampled = 100;
  LineReader reader(fs, file);
  for (int i = 0; i < kLinesSampled && all_are_quoted_; ++i) {
    const auto line = reader.next();
    if (!line) break;
    const std::size_t tab = line->text.find('\t');
    all_are_quoted_ = unquoted(line->text.substr(0, tab)) && unquoted(line->text.substr(tab + 1));
  }
}

std::pair<std::string, std::string> TabbedPairs::split(std::string_view line) const {
  const std::size_t tab = line.find('\t');
  std::string_view target = line.substr(tab + 1);
  while (target.ends_with('\t')) target.remove_suffix(1);
  if (tab == std::string_view::npos || target.find('\t') != std::string_view::npos) {
    throw InputError(fmt::format("expected a source, one tab and a target, but it has {} tabs",
                                 std::ranges::count(line, '\t')));
  }
  const auto text_of = [&](std::string_view field) {
    const auto inner = unquoted(field);
    return inner && (all_are_quoted_ || inner->find('"') != std::string::npos) ? *inner
                                                                               : std::string(field);
  };
  return {text_of(line.substr(0, tab)), text_of(target)};
}

}  // namespace troupe::data
