#include "checkpoint/bundle/strings.h"

#include <limits>
#include <span>

#include "checkpoint/bundle/cursor.h"
#include "core/checksum.h"

namespace troupe::checkpoint {
namespace {

constexpr std::size_t kCheckBytes = sizeof(std::uint32_t);

class Encoder {
 public:
  /// A length is stored as a varint, but checksummed as a `Fixed`.
  template <class Fixed>
  void add_length(Fixed length) {
    crc_ = crc32c(std::as_bytes(std::span(&length, 1)), crc_);
    for (; length >= 0x80; length >>= 7U) bytes_ += static_cast<char>(length | 0x80U);
    bytes_ += static_cast<char>(length);
  }

  void add(std::string_view bytes) {
    crc_ = crc32c(bytes, crc_);
    bytes_ += bytes;
  }

  /// Stores the checksum of all so far.
  void add_check() {
    const std::uint32_t check = masked_crc(crc_);
    add({reinterpret_cast<const char*>(&check), kCheckBytes});
  }

  EncodedStrings finish() { return {std::move(bytes_), masked_crc(crc_)}; }

 private:
  std::string bytes_;
  std::uint32_t crc_ = 0;
};

}  // namespace

EncodedStrings encode_strings(DType dtype, const std::vector<std::string>& elements) {
  Encoder encoder;
  if (dtype == DType::kVariant) {
    for (const std::string& element : elements) {
      encoder.add_length<std::uint64_t>(element.size());
      encoder.add(element);
      encoder.add_check();
    }
    return encoder.finish();
  }
  for (const std::string& element : elements) {
    if (element.size() > std::numeric_limits<std::uint32_t>::max()) {
      encoder.add_length<std::uint64_t>(element.size());
    } else {
      encoder.add_length(static_cast<std::uint32_t>(element.size()));
    }
  }
  encoder.add_check();
  for (const std::string& element : elements) encoder.add(element);
  return encoder.finish();
}

std::optional<std::vector<std::string>> decode_strings(DType dtype, const EncodedStrings& stored,
                                                       std::int64_t count) {
  // A wrong guess shows when the result is encoded again.
  Cursor cursor(stored.bytes);
  std::vector<std::string> elements;
  if (dtype == DType::kVariant) {
    while (std::ssize(elements) < count) {
      elements.emplace_back(cursor.take(cursor.take_length()));
      cursor.take(kCheckBytes);
    }
  } else {
    std::vector<std::uint64_t> lengths(static_cast<std::size_t>(count));
    for (std::uint64_t& length : lengths) length = cursor.take_length();
    cursor.take(kCheckBytes);
    for (const std::uint64_t length : lengths) elements.emplace_back(cursor.take(length));
  }
  const EncodedStrings again = encode_strings(dtype, elements);
  if (again.crc != stored.crc || again.bytes != stored.bytes) return std::nullopt;
  return elements;
}

}  // namespace troupe::checkpoint
