// Builders of valid inputs, for the seeds and for the tests that take them past a limit.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/bundle/index.h"

namespace troupe::fuzz {

// Protocol buffers' wire format.

inline std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes += static_cast<char>(value);
}

inline std::string field(unsigned number, std::int64_t value) {
  return varint(number << 3U) + varint(static_cast<std::uint64_t>(value));
}

inline std::string field(unsigned number, std::string_view bytes) {
  return varint(number << 3U | 2U) + varint(bytes.size()) + std::string(bytes);
}

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// For the target "bundle".
std::string bundle_input(const checkpoint::BundleIndex& index, const std::string& data);

/// SentencePiece's compiled table with one rule, which replaces "A".
std::string charsmap(std::string_view replacement);
std::string base64(std::string bytes);

/// A SentencePiece model with the usual special pieces, and then `pieces`.
std::string sentencepiece_model(bool is_bpe, const std::vector<std::string>& pieces);

}  // namespace troupe::fuzz
