#pragma once

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <string_view>

namespace troupe::data {

/// Strings with a value each, for finding those that a text starts with.
class Trie {
 public:
  /// Replaces the value of a string that is there. `key` must not be empty, nor `value` negative.
  void insert(std::string_view key, std::int32_t value) {
    starts_[static_cast<std::uint8_t>(key.front())] = true;
    Node root;
    Node* node = &root;
    for (const char byte : key) {
      const Node fresh{static_cast<std::uint32_t>(children_.size() + 1)};
      node = &children_.try_emplace(edge(*node, byte), fresh).first->second;
    }
    node->value = value;
  }

  void reserve(std::size_t nodes) { children_.reserve(nodes); }

  [[nodiscard]] bool empty() const { return children_.empty(); }
  [[nodiscard]] bool has_start(char byte) const { return starts_[static_cast<std::uint8_t>(byte)]; }

  /// Calls `visit(size, value)` for each string that `text` starts with, shortest first.
  template <class Visit>
  void for_each_prefix(std::string_view text, Visit visit) const {
    Node node;
    for (std::size_t size = 0; size < text.size();) {
      const auto child = children_.find(edge(node, text[size++]));
      if (child == children_.end()) return;
      node = child->second;
      if (node.value >= 0) visit(size, node.value);
    }
  }

 private:
  struct Node {
    std::uint32_t number = 0;
    std::int32_t value = -1;
  };

  static std::uint64_t edge(Node node, char byte) {
    return std::uint64_t{node.number} << 8U | static_cast<std::uint8_t>(byte);
  }

  std::array<bool, 256> starts_{};
  boost::unordered_flat_map<std::uint64_t, Node> children_;
};

}  // namespace troupe::data
