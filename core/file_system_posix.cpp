#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <utility>

#include "core/error.h"
#include "core/file_system.h"

namespace troupe {
namespace {

[[noreturn]] void fail(std::string_view verb, const Path& path, int code = errno) {
  throw IoError(fmt::format("cannot {} {}", verb, path.string()), {code, std::generic_category()});
}

/// An open file. Its operations repeat when a signal interrupts them.
class Descriptor {
 public:
  Descriptor(Path path, int flags, mode_t mode = 0)
      : path_(std::move(path)),
        number_(
            static_cast<int>(TEMP_FAILURE_RETRY(::open(path_.c_str(), flags | O_CLOEXEC, mode)))) {
    if (number_ < 0) fail((flags & O_CREAT) != 0 ? "create" : "open", path_);
  }
  ~Descriptor() { ::close(number_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  [[nodiscard]] int number() const { return number_; }
  [[nodiscard]] const Path& path() const { return path_; }

  /// Returns false if the file system has no such mode.
  bool set_access(Access access) const {
    const int flags = ::fcntl(number_, F_GETFL) & ~O_DIRECT;
    return ::fcntl(number_, F_SETFL, access == Access::kDirect ? flags | O_DIRECT : flags) == 0;
  }

  [[nodiscard]] std::int64_t size() const {
    struct stat facts{};
    if (::fstat(number_, &facts) != 0) fail("examine", path_);
    if (S_ISDIR(facts.st_mode)) fail("read", path_, EISDIR);
    return facts.st_size;
  }

  /// Runs one read or write and returns its count.
  template <class Call>
  std::size_t transfer(std::string_view verb, const Call& call) const {
    auto count = TEMP_FAILURE_RETRY(call());
    // Some file systems accept O_DIRECT and then refuse this alignment.
    if (count < 0 && errno == EINVAL && set_access(Access::kBuffered)) {
      count = TEMP_FAILURE_RETRY(call());
    }
    if (count < 0) fail(verb, path_);
    return static_cast<std::size_t>(count);
  }

 private:
  Path path_;
  int number_;
};

class PosixReadableFile final : public ReadableFile {
 public:
  PosixReadableFile(const Path& path, Access access) : file_(path, O_RDONLY), size_(file_.size()) {
    if (access == Access::kDirect) file_.set_access(access);
  }

  [[nodiscard]] std::int64_t size() const override { return size_; }

  [[nodiscard]] std::size_t read_at(std::int64_t offset, std::span<std::byte> to) const override {
    std::size_t done = 0;
    while (done < to.size()) {
      const std::size_t count = file_.transfer(
          "read", [&] { return ::pread(file_.number(), &to[done], to.size() - done, offset); });
      done += count;
      offset += static_cast<std::int64_t>(count);
      // Going on from the unaligned end of the file would be an error under direct I/O.
      if (count == 0 || offset == size_) break;
    }
    return done;
  }

  [[nodiscard]] bool is_cached(std::int64_t offset) const override {
    const std::int64_t page = ::sysconf(_SC_PAGESIZE);
    void* view = ::mmap(nullptr, 1, PROT_READ, MAP_SHARED, file_.number(), offset / page * page);
    if (view == MAP_FAILED) return false;
    unsigned char resident = 0;
    ::mincore(view, 1, &resident);
    ::munmap(view, 1);
    return (resident & 1U) != 0;
  }

 private:
  Descriptor file_;
  std::int64_t size_;
};

class PosixWritableFile final : public WritableFile {
 public:
  PosixWritableFile(const Path& path, int flags, const CreateOptions& options)
      : file_(path, flags | O_WRONLY | O_CREAT, options.owner_only ? 0600 : 0666) {
    if (options.access == Access::kDirect) file_.set_access(options.access);
  }

  void append(std::string_view bytes) override {
    while (!bytes.empty()) {
      bytes.remove_prefix(file_.transfer(
          "write", [&] { return ::write(file_.number(), bytes.data(), bytes.size()); }));
    }
  }

  void write_at(std::int64_t offset, std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const std::size_t count = file_.transfer(
          "write", [&] { return ::pwrite(file_.number(), bytes.data(), bytes.size(), offset); });
      bytes = bytes.subspan(count);
      offset += static_cast<std::int64_t>(count);
    }
  }

  void reserve(std::int64_t size) override {
    const bool refused = TEMP_FAILURE_RETRY(::fallocate(file_.number(), 0, 0, size)) != 0;
    if (refused && (errno == ENOSPC || errno == EDQUOT)) fail("write", file_.path());
  }

  void resize(std::int64_t size) override {
    if (TEMP_FAILURE_RETRY(::ftruncate(file_.number(), size)) != 0) fail("resize", file_.path());
  }

  void sync() override {
    if (TEMP_FAILURE_RETRY(::fsync(file_.number())) != 0) fail("sync", file_.path());
  }

 private:
  Descriptor file_;
};

class PosixMappedFile final : public MappedFile {
 public:
  explicit PosixMappedFile(const Path& path) {
    const Descriptor file(path, O_RDONLY);
    size_ = static_cast<std::size_t>(file.size());
    if (size_ == 0) return;
    start_ = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.number(), 0);
    if (start_ == MAP_FAILED) fail("map", path);
  }
  ~PosixMappedFile() override {
    if (size_ > 0) ::munmap(start_, size_);
  }
  PosixMappedFile(const PosixMappedFile&) = delete;
  PosixMappedFile& operator=(const PosixMappedFile&) = delete;

  [[nodiscard]] std::span<const std::byte> bytes() const override {
    return {static_cast<const std::byte*>(start_), size_};
  }

 private:
  void* start_ = nullptr;
  std::size_t size_ = 0;
};

class PosixFileSystem final : public FileSystem {
 public:
  std::unique_ptr<ReadableFile> open(const Path& file, Access access) override {
    return std::make_unique<PosixReadableFile>(file, access);
  }

  std::unique_ptr<MappedFile> map(const Path& file) override {
    return std::make_unique<PosixMappedFile>(file);
  }

  std::unique_ptr<WritableFile> create(const Path& file, const CreateOptions& options) override {
    return std::make_unique<PosixWritableFile>(file, O_EXCL, options);
  }

  std::unique_ptr<WritableFile> open_to_append(const Path& file) override {
    return std::make_unique<PosixWritableFile>(file, O_APPEND, CreateOptions{});
  }

  std::optional<FileStatus> status(const Path& path) override {
    struct stat facts{};
    if (::lstat(path.c_str(), &facts) != 0) {
      if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
      fail("examine", path);
    }
    FileStatus status{.kind = FileKind::kOther, .is_link = S_ISLNK(facts.st_mode)};
    if (status.is_link && ::stat(path.c_str(), &facts) != 0) return status;
    if (S_ISREG(facts.st_mode)) status.kind = FileKind::kFile;
    if (S_ISDIR(facts.st_mode)) status.kind = FileKind::kDirectory;
    status.size = facts.st_size;
    status.changed_ns = facts.st_ctim.tv_sec * 1'000'000'000 + facts.st_ctim.tv_nsec;
    status.identity = {facts.st_dev, facts.st_ino};
    return status;
  }

  std::vector<std::string> list(const Path& directory) override {
    std::vector<std::string> names;
    try {
      for (const auto& entry : std::filesystem::directory_iterator(directory)) {
        names.push_back(entry.path().filename());
      }
    } catch (const std::filesystem::filesystem_error& error) {
      fail("list", directory, error.code().value());
    }
    std::ranges::sort(names);
    return names;
  }

  bool make_directory(const Path& directory) override {
    if (::mkdir(directory.c_str(), 0777) == 0) return true;
    const int code = errno;
    if (code == EEXIST && is_directory(*this, directory)) return false;
    fail("make the folder", directory, code);
  }

  void rename(const Path& from, const Path& to) override {
    if (::rename(from.c_str(), to.c_str()) == 0) return;
    const int code = errno;
    fail("rename " + from.string() + " to", to, code);
  }

  void link(const Path& from, const Path& to) override {
    if (::linkat(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), AT_SYMLINK_FOLLOW) == 0) return;
    const int code = errno;
    fail("link " + from.string() + " to", to, code);
  }

  bool remove(const Path& path) override {
    if (std::remove(path.c_str()) == 0) return true;
    if (errno == ENOENT || errno == ENOTDIR) return false;
    fail("remove", path);
  }

  void sync_directory(const Path& directory) override {
    const Descriptor handle(directory, O_RDONLY | O_DIRECTORY);
    // EINVAL is a file system whose directories need no sync.
    if (TEMP_FAILURE_RETRY(::fsync(handle.number())) != 0 && errno != EINVAL) {
      fail("sync", directory);
    }
  }
};

}  // namespace

FileSystem& local_file_system() {
  static PosixFileSystem instance;
  return instance;
}

}  // namespace troupe
