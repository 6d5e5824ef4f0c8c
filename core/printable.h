// Text from a file, as a terminal may be shown it.
#pragma once

#include <string>
#include <string_view>

namespace troupe {

/// `text` with what a terminal would obey spelled out, as in "\x1b": control characters, those that
/// reorder a line, and bytes that are not UTF-8. Line feeds and tabs stay.
std::string printable(std::string_view text);

/// The same with line feeds spelled out too, so that a name cannot pose as a line of its own.
std::string printable_line(std::string_view text);

}  // namespace troupe
