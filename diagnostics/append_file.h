#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/file_system.h"

namespace troupe::diagnostics {

/// Appends through one open file, so that it cannot touch a file that has taken over the name.
/// Both operations throw IoError. What they held is then kept, and a later call writes it once.
class AppendFile {
 public:
  AppendFile(FileSystem& fs, const Path& file)
      : file_(fs.open_to_append(file)), whole_bytes_(fs.status(file).value_or(FileStatus{}).size) {}

  void append(std::string_view bytes) {
    unwritten_ += bytes;
    if (unwritten_.empty()) return;
    if (torn_) file_->resize(whole_bytes_);
    torn_ = true;
    file_->append(unwritten_);
    torn_ = false;
    whole_bytes_ += std::ssize(unwritten_);
    unwritten_.clear();
  }

  /// Makes all so far durable.
  void sync() {
    append({});
    file_->sync();
  }

 private:
  std::unique_ptr<WritableFile> file_;
  std::int64_t whole_bytes_;
  bool torn_ = false;
  std::string unwritten_;
};

}  // namespace troupe::diagnostics
