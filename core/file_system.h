// The seam through which all file access goes, so that tests can fail or forget any operation.
// Every operation throws IoError, naming the file, when the operating system refuses it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

using Path = std::filesystem::path;

/// With direct I/O, addresses, offsets and lengths must be multiples of this.
inline constexpr std::int64_t kDirectAlignment = 4096;

/// Direct I/O bypasses the page cache. Where a file system has none, it is buffered instead.
enum class Access : std::uint8_t { kBuffered, kDirect };

/// Several threads may use one at a time.
class ReadableFile {
 public:
  virtual ~ReadableFile() = default;

  /// As of opening.
  [[nodiscard]] virtual std::int64_t size() const = 0;
  /// Returns the number of bytes read, which falls short only at the end of the file.
  [[nodiscard]] virtual std::size_t read_at(std::int64_t offset, std::span<std::byte> to) const = 0;
  /// A hint: whether the byte at `offset` is in the page cache.
  [[nodiscard]] virtual bool is_cached(std::int64_t offset) const = 0;
};

/// Nothing is held back in this process, and nothing is durable before `sync`.
class WritableFile {
 public:
  virtual ~WritableFile() = default;

  /// Only for a file from `FileSystem::open_to_append`.
  virtual void append(std::string_view bytes) = 0;
  /// Only for a file from `FileSystem::create`. Several threads may write at a time.
  virtual void write_at(std::int64_t offset, std::span<const std::byte> bytes) = 0;
  /// A hint that the file will grow to `size`, which it may do at once. Finds a full disk early.
  virtual void reserve(std::int64_t size) = 0;
  virtual void resize(std::int64_t size) = 0;
  /// Makes the contents durable; the file's name needs `sync_directory`.
  virtual void sync() = 0;
};

/// A whole file in read-only memory.
class MappedFile {
 public:
  virtual ~MappedFile() = default;
  [[nodiscard]] virtual std::span<const std::byte> bytes() const = 0;
};

enum class FileKind : std::uint8_t { kFile, kDirectory, kOther };

struct FileStatus {
  /// Of the target if this is a symbolic link; kOther if the link dangles.
  FileKind kind = FileKind::kFile;
  std::int64_t size = 0;
  bool is_link = false;
  /// When its contents or its name last changed, in nanoseconds since 1970. No program can set it.
  std::int64_t changed_ns = 0;
  /// The device and the inode: the same under every name of one file.
  std::array<std::uint64_t, 2> identity{};
};

struct CreateOptions {
  Access access = Access::kBuffered;
  bool owner_only = false;
};

/// Any thread may call any operation.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual std::unique_ptr<ReadableFile> open(const Path& file, Access access) = 0;
  virtual std::unique_ptr<MappedFile> map(const Path& file) = 0;
  /// Fails if the name is taken.
  virtual std::unique_ptr<WritableFile> create(const Path& file, const CreateOptions& options) = 0;
  /// Creates the file if it is missing.
  virtual std::unique_ptr<WritableFile> open_to_append(const Path& file) = 0;

  /// Nothing if the path does not exist.
  virtual std::optional<FileStatus> status(const Path& path) = 0;
  /// The names in a directory, sorted.
  virtual std::vector<std::string> list(const Path& directory) = 0;

  /// Never makes parents. Returns false if the directory was already there.
  virtual bool make_directory(const Path& directory) = 0;
  /// Atomic. Replaces a file or an empty directory at `to`.
  virtual void rename(const Path& from, const Path& to) = 0;
  /// Gives a file a second name, which must be free.
  virtual void link(const Path& from, const Path& to) = 0;
  /// Removes a file, a link or an empty directory. Returns false if there was none.
  virtual bool remove(const Path& path) = 0;
  /// Makes the names that were added to, or taken from, the directory durable.
  virtual void sync_directory(const Path& directory) = 0;
};

/// The operating system's files.
FileSystem& local_file_system();

bool exists(FileSystem& fs, const Path& path);
bool is_directory(FileSystem& fs, const Path& path);

/// The directory that holds `path`: "." for a bare name, and "a" for "a/b/".
Path parent_of(const Path& path);

std::string read_file(FileSystem& fs, const Path& file);

/// Creates `file`, whose name must be free, and syncs its contents.
void write_file(FileSystem& fs, const Path& file, std::string_view contents,
                bool owner_only = false);

/// Durably replaces or creates `file`. Readers and crashes see the old contents or the new.
void replace_file(FileSystem& fs, const Path& file, std::string_view contents,
                  bool owner_only = false);

/// Durably makes the directory and its missing parents.
void make_directories(FileSystem& fs, const Path& directory);

/// Removes a file, or a directory with all in it, if it exists. Links are not followed.
void remove_tree(FileSystem& fs, const Path& path);

/// Sixteen random hexadecimal digits, for a name that no other process picks.
std::string unique_suffix();

}  // namespace troupe
