#include "core/file_system.h"

#include <fmt/core.h>

#include <random>

#include "core/error.h"

namespace troupe {

bool exists(FileSystem& fs, const Path& path) { return fs.status(path).has_value(); }

bool is_directory(FileSystem& fs, const Path& path) {
  const auto status = fs.status(path);
  return status && status->kind == FileKind::kDirectory;
}

Path parent_of(const Path& path) {
  const Path parent = (path.has_filename() ? path : path.parent_path()).parent_path();
  return parent.empty() ? "." : parent;
}

std::string read_file(FileSystem& fs, const Path& file) {
  const auto source = fs.open(file, Access::kBuffered);
  // The size is only a first guess: files in /proc report none.
  std::string contents(static_cast<std::size_t>(source->size()) + 1, '\0');
  std::size_t filled = 0;
  while (true) {
    filled += source->read_at(static_cast<std::int64_t>(filled),
                              std::as_writable_bytes(std::span(contents)).subspan(filled));
    if (filled < contents.size()) break;
    contents.resize(filled * 2 + kDirectAlignment);
  }
  contents.resize(filled);
  return contents;
}

void write_file(FileSystem& fs, const Path& file, std::string_view contents, bool owner_only) {
  const auto target = fs.create(file, {.owner_only = owner_only});
  target->write_at(0, std::as_bytes(std::span(contents)));
  target->sync();
}

void replace_file(FileSystem& fs, const Path& file, std::string_view contents, bool owner_only) {
  const Path draft = file.string() + ".tmp-" + unique_suffix();
  try {
    write_file(fs, draft, contents, owner_only);
    fs.rename(draft, file);
  } catch (const IoError&) {
    fs.remove(draft);
    throw;
  }
  fs.sync_directory(parent_of(file));
}

void make_directories(FileSystem& fs, const Path& directory) {
  if (is_directory(fs, directory)) return;
  const Path parent = parent_of(directory);
  if (parent != directory) make_directories(fs, parent);
  fs.make_directory(directory);
  fs.sync_directory(parent);
}

void remove_tree(FileSystem& fs, const Path& path) {
  const auto status = fs.status(path);
  if (!status) return;
  if (status->kind == FileKind::kDirectory && !status->is_link) {
    for (const std::string& name : fs.list(path)) remove_tree(fs, path / name);
  }
  fs.remove(path);
}

std::string unique_suffix() {
  std::random_device device;
  return fmt::format("{:08x}{:08x}", device(), device());
}

}  // namespace troupe
