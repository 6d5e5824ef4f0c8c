#pragma once

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <string_view>
#include <vector>

namespace troupe::data {

/// Strings with a value each, for finding those that a text starts with.
class Trie {
 public:
  /// Replaces the value of a string that is there. `key` must not be empty, nor `value` negative.
  void insert(std::string_view key, std::int32_t value) {
    starts_[static_cast<std::uint8_t>(key.front())] = true;
    std::uint64_t node = 0;
    for (const char byte : key) {
      node = children_.try_emplace(edge(node, byte), values_.size()).first->second;
      if (node == values_.size()) values_.push_back(-1);
    }
    values_[node] = value;
  }

  [[nodiscard]] bool empty() const { return children_.empty(); }
  [[nodiscard]] bool has_start(char byte) const { return starts_[static_cast<std::uint8_t>(byte)]; }

  /// Calls `visit(size, value)` for each string that `text` starts with, shortest first.
  template <class Visit>
  void for_each_prefix(std::string_view text, Visit visit) const {
    std::uint64_t node = 0;
    for (std::size_t size = 0; size < text.size();) {
      const auto child = children_.find(edge(node, text[size++]));
      if (child == children_.end()) return;
      node = child->second;
      if (values_[node] >= 0) visit(size, values_[node]);
    }
  }

 private:
  static std::uint64_t edge(std::uint64_t node, char byte) {
    return node << 8U | static_cast<std::uint8_t>(byte);
  }

  std::array<bool, 256> starts_{};
  boost::unordered_flat_map<std::uint64_t, std::uint64_t> children_;
  std::vector<std::int32_t> values_{-1};
};

}  // namespace troupe::data
