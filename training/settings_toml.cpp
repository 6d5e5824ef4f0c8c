#include "training/settings_toml.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <cmath>
#include <sstream>

#include "core/error.h"
#include "training/settings_table.h"

namespace troupe::training {
namespace {

using Strings = std::vector<std::string>;

std::string print(const toml::node& node) {
  std::ostringstream text;
  text << toml::toml_formatter(node, toml::format_flags::allow_unicode_strings);
  return text.str();
}

std::optional<Strings> strings_in(const toml::node& node) {
  if (const auto* text = node.as_string()) return Strings{text->get()};
  if (!node.is_array()) return std::nullopt;
  Strings strings;
  for (const toml::node& item : *node.as_array()) {
    if (!item.is_string()) return std::nullopt;
    strings.push_back(item.as_string()->get());
  }
  return strings;
}

Value value_of(const toml::node& node, const Domain& domain) {
  using Kind = Domain::Kind;
  if (domain.kind == Kind::kPaths) {
    const auto paths = strings_in(node);
    if (!paths) throw InputError(print(node) + " is not text in quotes or a list of them");
    return parse_paths(*paths);
  }
  if (const auto* text = node.as_string()) return domain.parse(text->get());
  // Unlike 1.10, these read back as they were written.
  const bool is_word = node.is_integer() || node.is_boolean();
  if (domain.kind == Kind::kPath || (domain.kind == Kind::kText && !is_word)) {
    throw InputError(print(node) + " is not text in quotes");
  }
  const auto* number = node.as_floating_point();
  if (number == nullptr) return domain.parse(print(node));
  // Only its width in the file tells 2.000, which may mean two thousand, from 2.0.
  const std::string thousands = to_toml(number->get()) + ".000";
  const bool is_ambiguous =
      domain.kind == Kind::kInteger && std::abs(number->get()) < 1000 &&
      node.source().end.column - node.source().begin.column == thousands.size();
  return domain.parse(is_ambiguous ? thousands : to_toml(number->get()));
}

void read_table(const toml::table& table, const std::string& prefix, const std::string& source,
                const DomainOf& domain_of, Assignments& result) {
  for (const auto& [key, node] : table) {
    const std::string name = prefix + std::string(key.str());
    if (node.is_table()) {
      read_table(*node.as_table(), name + ".", source, domain_of, result);
      continue;
    }
    std::string place = fmt::format("{}:{}", source, node.source().begin.line);
    try {
      const Domain domain = domain_of(name);
      place += ": " + name;
      result.values[name] = value_of(node, domain);
    } catch (const InputError& error) {
      result.problems.push_back(fmt::format("{}: {}", place, error.what()));
    }
  }
}

}  // namespace

Assignments read_toml(std::string_view text, const std::string& source) {
  return read_toml(text, source, [](const std::string& name) { return find_setting(name).domain; });
}

Assignments read_toml(std::string_view text, const std::string& source, const DomainOf& domain_of) {
  Assignments result;
  try {
    read_table(toml::parse(text), "", source, domain_of, result);
  } catch (const toml::parse_error& error) {
    result.problems.push_back(fmt::format("{}:{}: not valid TOML: {}", source,
                                          error.source().begin.line, error.description()));
  }
  return result;
}

std::optional<Strings> read_toml_strings(std::string_view text) {
  try {
    const toml::table table = toml::parse("value = " + std::string(text));
    return table.size() == 1 ? strings_in(*table.get("value")) : std::nullopt;
  } catch (const toml::parse_error&) {
    return std::nullopt;
  }
}

std::string to_toml(const Value& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return fmt::to_string(*flag);
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return fmt::to_string(*integer);
  // The library would print 0.1 with seventeen digits.
  if (const auto* number = std::get_if<double>(&value)) return fmt::to_string(*number);
  if (const auto* text = std::get_if<std::string>(&value)) return print(toml::value(*text));
  Strings items;
  for (const std::string& item : std::get<Strings>(value)) items.push_back(to_toml(item));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

}  // namespace troupe::training
