#include "launcher/completion.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "data/problems/problem.h"
#include "training/journal.h"
#include "training/settings_table.h"

namespace troupe::launcher {
namespace {

using Candidates = std::vector<std::string>;
using training::Setting;

template <class Named>
const Named* find_named(const std::vector<Named>& all, const std::string& name) {
  const auto found = std::ranges::find(all, name, &Named::name);
  return found == all.end() ? nullptr : &*found;
}

/// Where the words before the cursor lead.
struct Place {
  const Syntax* command = nullptr;
  /// The index of the positional argument that comes next.
  std::size_t position = 0;
  bool awaits_value = false;

  [[nodiscard]] const Syntax::Argument* positional() const {
    return position < command->positionals.size() ? &command->positionals[position] : nullptr;
  }

  void advance(const std::string& word) {
    if (awaits_value) {
      awaits_value = false;
    } else if (word.starts_with("--")) {
      const Syntax::Argument* option = find_named(command->options, word);
      awaits_value = option != nullptr && option->takes_value;
    } else if (positional() != nullptr) {
      if (!positional()->repeats) ++position;
    } else if (const Syntax* inner = find_named(command->subcommands, word)) {
      *this = {inner};
    }
  }
};

bool mentions(std::string_view text, std::string_view name) {
  for (auto at = text.find(name); at != text.npos; at = text.find(name, at + 1)) {
    const std::string_view rest = text.substr(at + name.size());
    if (rest.empty() ||
        (std::isalnum(static_cast<unsigned char>(rest[0])) == 0 && rest[0] != '_')) {
      return true;
    }
  }
  return false;
}

Candidates values_of(const Setting& setting) {
  if (setting.name == "data.problem") return data::problems().names();
  if (setting.domain.choices != nullptr) return setting.domain.choices();
  if (setting.domain.kind == training::Domain::Kind::kFlag) return {"false", "true"};
  return {};
}

/// A command that takes only some settings names them in its help.
std::vector<const Setting*> settings_named_in(const std::string& help) {
  std::vector<const Setting*> all;
  std::vector<const Setting*> named;
  for (const Setting& setting : training::settings_table()) {
    all.push_back(&setting);
    if (mentions(help, setting.name)) named.push_back(&setting);
  }
  return named.empty() ? all : named;
}

Candidates assignments(const Place& place, const std::string& start) {
  const bool is_policy = place.command->name == "policy";
  const std::string help = is_policy ? fmt::to_string(fmt::join(training::policy_names(), " "))
                                     : place.positional()->help + " " + place.command->footer;
  Candidates words;
  for (const Setting* setting : settings_named_in(help)) {
    const std::string key = fmt::format("{}=", is_policy ? setting->key() : setting->name);
    if (!start.starts_with(key)) {
      words.push_back(key);
      continue;
    }
    for (const std::string& value : values_of(*setting)) words.push_back(key + value);
  }
  return words;
}

template <class Named>
Candidates names_of(const std::vector<Named>& all) {
  Candidates names;
  for (const Named& one : all) names.push_back(one.name);
  return names;
}

Candidates candidates(const Place& place, const std::string& start) {
  if (place.awaits_value) return {};
  if (start.starts_with('-')) return names_of(place.command->options);
  const Syntax::Argument* argument = place.positional();
  if (argument == nullptr) return names_of(place.command->subcommands);
  if (argument->name == "SETTINGS") return assignments(place, start);
  if (argument->name == "PROBLEM") return data::problems().names();
  return {};
}

}  // namespace

std::vector<std::string> complete(const Syntax& program, std::span<const std::string> words) {
  if (words.empty()) return {};
  Place place{&program};
  for (const std::string& word : words.first(words.size() - 1)) place.advance(word);
  const std::string& start = words.back();
  Candidates found = candidates(place, start);
  std::erase_if(found, [&](const std::string& word) { return !word.starts_with(start); });
  return found;
}

}  // namespace troupe::launcher
