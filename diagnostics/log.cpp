#include "diagnostics/log.h"

#include <fmt/chrono.h>
#include <fmt/core.h>

#include <ctime>
#include <utility>

#include "core/error.h"
#include "core/printable.h"

namespace troupe::diagnostics {
namespace {

/// Bounds what is kept for a file that may never come.
constexpr std::size_t kMostUnrecordedBytes = std::size_t{1} << 16U;

void put(std::FILE* screen, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), screen);
  std::fflush(screen);
}

}  // namespace

void Log::info(std::string_view text) {
  if (!only_errors_) write(news_, "", text);
}

void Log::warning(std::string_view text) {
  if (!only_errors_) write(problems_, "warning: ", text);
}

void Log::error(std::string_view text) { write(problems_, "error: ", text); }

void Log::status(std::string_view text) {
  if (!shows_status_ || only_errors_) return;
  const std::scoped_lock lock(screen_mutex_);
  status_ = printable(text);
  draw(status_);
}

void Log::copy_to(std::unique_ptr<WritableFile> file) {
  {
    const std::scoped_lock lock(file_mutex_);
    file_ = std::move(file);
  }
  record("");
}

void Log::write(std::FILE* screen, std::string_view label, std::string_view text) {
  const std::string line = fmt::format("{}{}\n", label, printable(text));
  {
    const std::scoped_lock lock(screen_mutex_);
    if (!status_.empty()) draw("");
    put(screen, line);
    if (!status_.empty()) draw(status_);
  }
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  record(fmt::format("{:%F %T} {}", *localtime_r(&now, &local), line));
}

void Log::record(std::string_view lines) {
  const std::scoped_lock lock(file_mutex_);
  if (unrecorded_.size() < kMostUnrecordedBytes) unrecorded_ += lines;
  if (!file_) return;
  try {
    file_->append(unrecorded_);
  } catch (const IoError&) {
    return;  // A full disk may have room again for the next line.
  }
  unrecorded_.clear();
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
