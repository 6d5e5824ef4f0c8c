#include "core/foreign_files.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"

namespace troupe {

void check_regular(const Path& file, const FileStatus& status) {
  if (status.kind != FileKind::kOther) return;
  throw InputError(fmt::format("{:?} is not a regular file", file.native()));
}

std::string read_limited(FileSystem& fs, const Path& file, std::int64_t max_mib) {
  const FileStatus status = fs.status(file).value_or(FileStatus{});
  check_regular(file, status);
  if (status.size > max_mib << 20) {
    throw InputError(fmt::format("{:?} is over the limit of {} MiB", file.native(), max_mib));
  }
  return read_file(fs, file);
}

bool is_plain_name(std::string_view name) {
  constexpr std::size_t kLongestName = 255;
  return !name.empty() && name.size() <= kLongestName && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

bool stays_inside(const Path& relative) {
  return !relative.empty() && std::all_of(relative.begin(), relative.end(), [](const Path& part) {
    return is_plain_name(part.native());
  });
}

}  // namespace troupe
