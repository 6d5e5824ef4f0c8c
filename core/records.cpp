#include "core/records.h"

#include <bit>
#include <cstdint>
#include <cstring>

#include "core/checksum.h"

namespace troupe {
namespace {

static_assert(std::endian::native == std::endian::little);

using Length = std::uint64_t;
using Check = std::uint32_t;

template <class Number>
std::string_view bytes_of(const Number& number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

void append_checked(std::string& records, std::string_view bytes) {
  records.append(bytes).append(bytes_of(masked_crc(crc32c(bytes))));
}

std::optional<std::string_view> take_checked(std::string_view& rest, Length size) {
  if (rest.size() < sizeof(Check) || rest.size() - sizeof(Check) < size) return std::nullopt;
  const std::string_view bytes = rest.substr(0, size);
  if (rest.substr(size, sizeof(Check)) != bytes_of(masked_crc(crc32c(bytes)))) return std::nullopt;
  rest.remove_prefix(size + sizeof(Check));
  return bytes;
}

}  // namespace

void append_record(std::string& records, std::string_view payload) {
  append_checked(records, bytes_of(Length{payload.size()}));
  append_checked(records, payload);
}

std::optional<std::uint64_t> payload_length(std::string_view records) {
  const auto header = take_checked(records, sizeof(Length));
  if (!header) return std::nullopt;
  Length length = 0;
  std::memcpy(&length, header->data(), sizeof length);
  return length;
}

std::optional<std::string_view> take_record(std::string_view& records) {
  const auto length = payload_length(records);
  if (!length) return std::nullopt;
  std::string_view rest = records.substr(kRecordHeaderBytes);
  const auto payload = take_checked(rest, *length);
  if (payload) records = rest;
  return payload;
}

}  // namespace troupe
