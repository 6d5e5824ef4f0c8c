// TFRecord framing: each payload follows its length, and both have a checksum.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace troupe {

void append_record(std::string& records, std::string_view payload);

/// Takes the first record off `records` and returns its payload, which points into them. Returns
/// nothing, and takes nothing, if they are empty or the record is cut short or damaged.
std::optional<std::string_view> take_record(std::string_view& records);

}  // namespace troupe
