#include "data/staged_file.h"

#include "core/error.h"

namespace troupe::data {
namespace {

constexpr const char* kPartial = ".partial-";

/// For destructors, which may run because of an error that says more than this one would.
void try_to_remove(FileSystem& fs, const Path& path) noexcept {
  try {
    fs.remove(path);
  } catch (const std::exception&) {
    return;
  }
}

}  // namespace

TentativeFolder::TentativeFolder(FileSystem& fs, const Path& folder) : fs_(fs) {
  for (Path missing = folder; !exists(fs, missing); missing = parent_of(missing)) {
    made_.push_back(missing);
  }
  make_directories(fs, folder);
}

TentativeFolder::~TentativeFolder() {
  for (const Path& folder : made_) try_to_remove(fs_, folder);
}

Path partial_name(const Path& target) {
  return parent_of(target) / ("." + target.filename().native() + kPartial + unique_suffix());
}

bool is_partial_name(std::string_view name) {
  return name.starts_with('.') && name.find(kPartial) != std::string_view::npos;
}

StagedFile::StagedFile(FileSystem& fs, Path target)
    : fs_(fs),
      target_(std::move(target)),
      path_(partial_name(target_)),
      file_(fs.open_to_append(path_)) {}

StagedFile::~StagedFile() {
  file_.reset();
  try_to_remove(fs_, path_);
}

void StagedFile::append(std::string_view bytes) {
  constexpr std::size_t kBufferBytes = 1 << 20;
  buffer_.append(bytes);
  if (buffer_.size() >= kBufferBytes) flush();
}

std::string StagedFile::contents() {
  flush();
  return read_file(fs_, path_);
}

void StagedFile::commit() {
  flush();
  file_->sync();
  fs_.rename(path_, target_);
  fs_.sync_directory(parent_of(target_));
}

void StagedFile::flush() {
  file_->append(buffer_);
  buffer_.clear();
}

}  // namespace troupe::data
