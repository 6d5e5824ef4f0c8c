#include "diagnostics/log.h"

#include <fmt/chrono.h>
#include <fmt/core.h>

#include <ctime>
#include <utility>

#include "core/printable.h"

namespace troupe::diagnostics {
namespace {

/// Bounds what is kept for a file that may never come.
constexpr std::size_t kMostBytesBeforeFile = std::size_t{1} << 16U;

void put(std::FILE* screen, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), screen);
  std::fflush(screen);
}

}  // namespace

void Log::info(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  if (!only_errors_) write(news_, "", text);
}

void Log::warning(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  if (!only_errors_) write(problems_, "warning: ", text);
}

void Log::error(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  write(problems_, "error: ", text);
}

void Log::status(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  if (!shows_status_ || only_errors_) return;
  status_ = printable(text);
  draw(status_);
}

void Log::allow_status() {
  const std::scoped_lock lock(mutex_);
  shows_status_ = true;
}

bool Log::shows_status() const {
  const std::scoped_lock lock(mutex_);
  return shows_status_;
}

void Log::show_only_errors() {
  const std::scoped_lock lock(mutex_);
  only_errors_ = true;
}

void Log::copy_to(const std::filesystem::path& file) {
  const std::scoped_lock lock(mutex_);
  file_.open(file, std::ios::app);
  file_ << std::exchange(before_file_, {}) << std::flush;
}

void Log::write(std::FILE* screen, std::string_view label, std::string_view text) {
  const std::string line = fmt::format("{}{}\n", label, printable(text));
  if (!status_.empty()) draw("");
  put(screen, line);
  if (!status_.empty()) draw(status_);

  const std::string dated = fmt::format("{:%F %T} {}", fmt::localtime(std::time(nullptr)), line);
  if (file_.is_open()) {
    file_.clear();  // A disk that was full may have room again.
    file_ << dated << std::flush;
  } else if (before_file_.size() < kMostBytesBeforeFile) {
    before_file_ += dated;
  }
}

void Log::draw(std::string_view status) {
  // Wrapping is off meanwhile, as a status that ran onto a second line could not be taken back.
  put(news_, fmt::format("\r\x1b[K\x1b[?7l{}\x1b[?7h", status));
}

Log& log() {
  static Log instance(stdout, stderr);
  return instance;
}

}  // namespace troupe::diagnostics
