// What the program tells its user, on the screen and in a file.
#pragma once

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <string>
#include <string_view>

namespace troupe::diagnostics {

/// Any thread may call it. Control characters are spelled out. A screen or file that cannot be
/// written loses the text and stops nothing.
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
  void allow_status();
  [[nodiscard]] bool shows_status() const;

  /// For ranks other than the first, which would only repeat it.
  void show_only_errors();
  /// Appends every line to `file` too, with its time, the lines so far included.
  void copy_to(const std::filesystem::path& file);

 private:
  void write(std::FILE* screen, std::string_view label, std::string_view text);
  void draw(std::string_view status);

  mutable std::mutex mutex_;
  std::FILE* news_;
  std::FILE* problems_;
  bool only_errors_ = false;
  bool shows_status_ = false;
  std::string status_;
  std::ofstream file_;
  std::string before_file_;
};

/// The process's own, on standard output and standard error.
Log& log();

}  // namespace troupe::diagnostics
