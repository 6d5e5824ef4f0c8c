#pragma once

#include <fmt/core.h>
#include <xxhash.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace troupe::data {

/// A 64-bit hash of a sequence of strings and numbers. It is stored, so it must never change.
class Digest {
 public:
  Digest& add(std::string_view bytes) {
    value_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), value_ + 1);
    return *this;
  }
  Digest& add(std::int64_t number) {
    return add(std::string_view(reinterpret_cast<const char*>(&number), sizeof(number)));
  }

  [[nodiscard]] std::uint64_t value() const { return value_; }
  [[nodiscard]] std::string hex() const { return fmt::format("{:016x}", value_); }

 private:
  std::uint64_t value_ = 0;
};

}  // namespace troupe::data
