#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "core/file_system.h"

namespace troupe {

/// A new directory that is removed with all in it at the end of a test.
class ScratchDir {
 public:
  ScratchDir() { std::filesystem::create_directory(path_); }
  ~ScratchDir() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  ScratchDir(const ScratchDir&) = delete;
  ScratchDir& operator=(const ScratchDir&) = delete;

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] Path operator/(const Path& name) const { return path_ / name; }

  /// Creates or replaces a file, and its folders, and returns its path.
  std::string write(const Path& name, std::string_view contents) const {
    const Path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::filesystem::remove(file);
    local_file_system().open_to_append(file)->append(contents);
    return file;
  }

 private:
  Path path_ = std::filesystem::temp_directory_path() / ("troupe-test-" + unique_suffix());
};

}  // namespace troupe
