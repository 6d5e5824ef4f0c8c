// Lines of a source, a tab and a target, also as spreadsheets and CSV writers save them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "core/file_system.h"

namespace troupe::data {

class TabbedPairs {
 public:
  /// Reads as much of the file as it takes to tell how it is quoted. Throws InputError for a header
  /// that puts the target first.
  TabbedPairs(FileSystem& fs, const Path& file);

  /// The number of the line that names the columns, as in "source" and "target"; 0 if none does.
  [[nodiscard]] std::int64_t header_line() const { return header_line_; }

  /// Quotes are text, unless a CSV writer must have added them: around a field whose inner quotes
  /// are doubled, around every field, or around just those with a comma or a quote, as Excel does.
  /// Throws InputError unless the line has two columns.
  [[nodiscard]] std::pair<std::string, std::string> split(std::string_view line) const;

 private:
  std::int64_t header_line_ = 0;
  bool writer_quoted_ = false;
};

/// Throws InputError if a line that names the columns has lines above it that have no target, such
/// as a sheet's title. All would be taken for pairs.
void refuse_title(FileSystem& fs, const Path& file);

}  // namespace troupe::data
