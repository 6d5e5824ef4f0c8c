// TFRecord framing: each payload follows its length, and both have a checksum.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace troupe {

inline constexpr std::size_t kRecordHeaderBytes = 12;
inline constexpr std::size_t kRecordFooterBytes = 4;

void append_record(std::string& records, std::string_view payload);

/// Of the first record, from its header alone. Nothing if that is cut short or damaged.
std::optional<std::uint64_t> payload_length(std::string_view records);

/// Takes the first record off `records` and returns its payload, which points into them. Returns
/// nothing, and takes nothing, if they are empty or the record is cut short or damaged.
std::optional<std::string_view> take_record(std::string_view& records);

}  // namespace troupe
