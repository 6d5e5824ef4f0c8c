#include "data/file_patterns.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "core/error.h"
#include "core/suggest.h"

namespace troupe::data {
namespace {

bool has_wildcards(const std::string& text) {
  return text.find_first_of("*?[") != std::string::npos;
}

std::vector<std::string> names_in(FileSystem& fs, const Path& folder) {
  const Path listed = folder.empty() ? "." : folder;
  return is_directory(fs, listed) ? fs.list(listed) : std::vector<std::string>();
}

void add_matches(FileSystem& fs, const Path& folder, const Path& part, std::vector<Path>& matches) {
  if (!folder.empty() && !is_directory(fs, folder)) return;
  if (exists(fs, folder / part)) {
    matches.push_back(folder / part);
  } else if (has_wildcards(part)) {
    for (const std::string& name : names_in(fs, folder)) {
      if (fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) == 0) matches.push_back(folder / name);
    }
  }
}

[[noreturn]] void refuse(FileSystem& fs, const Path& pattern) {
  const std::string& text = pattern.native();
  if (is_directory(fs, pattern)) {
    throw InputError(fmt::format("{:?} is a folder; name its files with a pattern such as {:?}",
                                 text, (pattern / "*.txt").native()));
  }
  if (has_wildcards(text)) throw InputError(fmt::format("no file matches {:?}", text));
  const Path folder = pattern.parent_path();
  const std::string other = nearest(pattern.filename().native(), names_in(fs, folder));
  throw InputError(fmt::format(
      "there is no file {:?}{}", text,
      other.empty() ? "" : fmt::format("; the nearest name is {:?}", (folder / other).native())));
}

}  // namespace

std::vector<Path> find_files(FileSystem& fs, const std::vector<std::string>& patterns) {
  std::vector<Path> files;
  for (const Path pattern : patterns) {
    std::vector<Path> matches{Path()};
    for (const Path& part : pattern) {
      std::vector<Path> deeper;
      for (const Path& folder : matches) add_matches(fs, folder, part, deeper);
      matches = std::move(deeper);
    }
    std::erase_if(matches,
                  [&](const Path& path) { return path.empty() || is_directory(fs, path); });
    if (matches.empty()) refuse(fs, pattern);
    files.insert(files.end(), matches.begin(), matches.end());
  }
  return files;
}

}  // namespace troupe::data
