#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/suggest.h"

namespace troupe {

/// Things that users choose by name. Fill it before other threads read it.
template <class T>
class Registry {
 public:
  struct Entry {
    std::string summary;
    T value;
  };

  /// `kind` is what messages call an entry, such as "model".
  explicit Registry(std::string kind) : kind_(std::move(kind)) {}

  /// Throws Error if the name is taken.
  void add(const std::string& name, std::string summary, T value) {
    if (!entries_.try_emplace(name, Entry{std::move(summary), std::move(value)}).second) {
      throw Error("the " + kind_ + " '" + name + "' is registered twice");
    }
  }

  /// Throws InputError that suggests the nearest name.
  [[nodiscard]] const T& find(std::string_view name) const {
    const auto found = entries_.find(name);
    if (found == entries_.end()) throw InputError(unknown_name_message(kind_, name, names()));
    return found->second.value;
  }

  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> all;
    all.reserve(entries_.size());
    for (const auto& [name, entry] : entries_) all.push_back(name);
    return all;
  }

  [[nodiscard]] const auto& entries() const { return entries_; }

 private:
  std::string kind_;
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace troupe
