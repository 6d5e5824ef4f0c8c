#pragma once

#include <cstdint>
#include <string_view>

namespace troupe::checkpoint {

/// Takes bytes and varints off the front of stored bytes. It takes what is there and never fails,
/// so the caller checks the outcome.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  [[nodiscard]] bool at_end() const { return rest_.empty(); }

  std::string_view take(std::uint64_t count) {
    const std::string_view part = rest_.substr(0, count);
    rest_.remove_prefix(part.size());
    return part;
  }

  std::uint64_t take_length() {
    std::uint64_t length = 0;
    for (unsigned shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<unsigned char>(take(1).front());
      length |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) break;
    }
    return length;
  }

 private:
  std::string_view rest_;
};

}  // namespace troupe::checkpoint
