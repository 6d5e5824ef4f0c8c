// Lines of a source, a tab and a target, also as spreadsheets and CSV writers save them.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "core/file_system.h"

namespace troupe::data {

class TabbedPairs {
 public:
  /// Looks at the file's first lines.
  TabbedPairs(FileSystem& fs, const Path& file);

  /// Quotes are text, unless a CSV writer must have added them: around a field whose inner quotes
  /// are doubled, or around every field. Throws InputError unless the line has two columns.
  [[nodiscard]] std::pair<std::string, std::string> split(std::string_view line) const;

 private:
  bool all_are_quoted_ = true;
};

}  // namespace troupe::data
