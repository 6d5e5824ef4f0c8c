#pragma once

#include <string>
#include <string_view>

namespace troupe {

/// `text` with the control characters that a terminal would obey spelled out, as in "\x1b".
/// Line ends and tabs stay.
std::string printable(std::string_view text);

}  // namespace troupe
