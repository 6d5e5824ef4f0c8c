#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/file_system.h"

namespace troupe::data {

/// Makes a folder and its parents, and takes back those of them that it made and that stay empty.
class TentativeFolder {
 public:
  TentativeFolder(FileSystem& fs, const Path& folder);
  ~TentativeFolder();
  TentativeFolder(const TentativeFolder&) = delete;
  TentativeFolder& operator=(const TentativeFolder&) = delete;

 private:
  FileSystem& fs_;
  /// The innermost first.
  std::vector<Path> made_;
};

/// A new hidden name beside `target`, for what is not whole.
Path partial_name(const Path& target);
bool is_partial_name(std::string_view name);

/// A file that has a hidden name until it is whole, and is removed if it never gets that far.
class StagedFile {
 public:
  StagedFile(FileSystem& fs, Path target);
  ~StagedFile();
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;

  void append(std::string_view bytes);
  [[nodiscard]] std::string contents();
  [[nodiscard]] const Path& target() const { return target_; }

  /// Durably gives it its name. Writers that race must write the same bytes.
  void commit();

 private:
  void flush();

  FileSystem& fs_;
  Path target_;
  Path path_;
  std::unique_ptr<WritableFile> file_;
  std::string buffer_;
};

}  // namespace troupe::data
