#include "data/tabbed_pairs.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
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

/// Nothing unless there are two, apart from empty ones at the end.
std::optional<std::array<std::string_view, 2>> fields_of(std::string_view line) {
  const std::size_t tab = line.find('\t');
  std::string_view target = line.substr(tab + 1);
  while (target.ends_with('\t')) target.remove_suffix(1);
  if (tab == std::string_view::npos || target.find('\t') != std::string_view::npos) return {};
  return {{line.substr(0, tab), target}};
}

bool is_among(std::string_view field, std::initializer_list<std::string_view> names) {
  std::string name(field);
  std::erase_if(name, [](char c) { return c == '"' || c == ' ' || c == '_'; });
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return std::ranges::count(names, name) > 0;
}

bool name_columns(std::string_view source, std::string_view target) {
  return is_among(source, {"source", "sourcetext", "src", "input", "inputs", "inputtext", "prompt",
                           "question", "text"}) &&
         is_among(target, {"target", "targets", "targettext", "tgt", "output", "outputs",
                           "outputtext", "completion", "response", "answer", "label", "summary"});
}

std::int64_t find_header(FileSystem& fs, const Path& file) {
  LineReader reader(fs, file);
  const auto first = reader.next();
  if (!first) return 0;
  const auto fields = fields_of(first->text);
  if (!fields) return 0;
  if (name_columns(fields->back(), fields->front())) {
    refuse_line(file, first->number, "this header puts the target first; swap the columns");
  }
  return name_columns(fields->front(), fields->back()) ? first->number : 0;
}

bool follows_a_writers_rule(FileSystem& fs, const Path& file) {
  bool quotes_all = true;
  bool quotes_like_excel = true;
  LineReader reader(fs, file);
  for (auto line = reader.next(); line; line = reader.next()) {
    const auto fields = fields_of(line->text);
    if (!fields) return false;
    for (const std::string_view field : *fields) {
      const auto inner = unquoted(field);
      const bool needs_quotes = (inner ? *inner : field).find_first_of(",\"") != std::string::npos;
      quotes_all = quotes_all && inner.has_value();
      quotes_like_excel = quotes_like_excel && inner.has_value() == needs_quotes;
    }
    if (!quotes_all && !quotes_like_excel) return false;
  }
  return true;
}

}  // namespace

TabbedPairs::TabbedPairs(FileSystem& fs, const Path& file)
    : header_line_(find_header(fs, file)), writer_quoted_(follows_a_writers_rule(fs, file)) {}

std::pair<std::string, std::string> TabbedPairs::split(std::string_view line) const {
  const auto fields = fields_of(line);
  if (!fields) {
    const auto tabs = std::ranges::count(line, '\t');
    const char* advice = tabs > 0 ? "remove the other columns, and any tab inside a text"
                         : line.find_first_of(",;") != std::string_view::npos
                             ? "if commas or semicolons part its columns, save it with tabs"
                             : "a pair cannot take several lines";
    throw InputError(fmt::format("expected a source, one tab and a target, but it has {} tabs; {}",
                                 tabs, advice));
  }
  const auto text_of = [&](std::string_view field) {
    const auto inner = unquoted(field);
    return inner && (writer_quoted_ || inner->find('"') != std::string::npos) ? *inner
                                                                              : std::string(field);
  };
  return {text_of(fields->front()), text_of(fields->back())};
}

void refuse_title(FileSystem& fs, const Path& file) {
  LineReader reader(fs, file);
  bool has_title = false;
  while (const auto line = reader.next()) {
    const auto fields = fields_of(line->text);
    if (!fields) return;
    if (has_title && name_columns(fields->front(), fields->back())) {
      refuse_line(file, line->number, "this names the columns; remove the title above it");
    }
    if (!fields->back().empty()) return;
    has_title = true;
  }
}

}  // namespace troupe::data
