// What the program tells its user, on the screen and in a file.
#pragma once

#include <atomic>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "core/file_system.h"

namespace troupe::diagnostics {

/// Any thread may call it. Control characters are spelled out. A screen or file that cannot be
/// written stops nothing.
class Log {
 public:
  /// Warnings and errors go to `problems`, and the rest to `news`.
  Log(std::FILE* news, std::FILE* problems) : news_(news), problems_(problems) {}

  void info(std::string_view text);
  void warning(std::string_view text);
  void error(std::string_view text);

  /// Draws `text` below everything else, in place of the last status; empty takes it away.
  /// Does nothing until `allow_status`, and never reaches the file.
  void status(std::string_view text);
  /// Call it if `news` is a terminal.
  void allow_status() { shows_status_ = true; }
  [[nodiscard]] bool shows_status() const { return shows_status_; }

  /// For ranks other than the first, which would only repeat it.
  void show_only_errors() { only_errors_ = true; }
  /// Appends every line to `file` too, with its time, the lines so far included.
  void copy_to(std::unique_ptr<WritableFile> file);

 private:
  void write(std::FILE* screen, std::string_view label, std::string_view text);
  void draw(std::string_view status);
  void record(std::string_view lines);

  std::FILE* news_;
  std::FILE* problems_;
  std::atomic<bool> only_errors_ = false;
  std::atomic<bool> shows_status_ = false;

  std::mutex screen_mutex_;
  std::string status_;

  /// Apart, so that a disk that hangs keeps no error from the screen.
  std::mutex file_mutex_;
  std::unique_ptr<WritableFile> file_;
  std::string unrecorded_;
};

/// The process's own, on standard output and standard error.
Log& log();

}  // namespace troupe::diagnostics
