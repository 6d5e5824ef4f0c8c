#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/file_system.h"

namespace troupe {

/// A file system in memory that can fail any operation, and forget what was never synced.
/// "/" exists, relative paths start there, and there are no symbolic links.
class FaultyFileSystem final : public FileSystem {
 public:
  struct Operation {
    /// The member function, such as "rename", "write_at" or "sync".
    std::string_view name;
    Path path;
    /// Of a rename or a link.
    Path target;

    [[nodiscard]] bool changes_something() const;
    [[nodiscard]] std::string describe() const;
  };
  using Hook = std::function<void(const Operation&)>;

  enum class Crash : std::uint8_t {
    /// Only the process dies, and nothing is lost.
    kProcess,
    /// All that was not synced is lost.
    kPower,
    /// Each unsynced change of a name or of a file's contents is lost or not, by the seed.
    kPowerAtRandom,
  };

  FaultyFileSystem();
  ~FaultyFileSystem() override;

  /// `hook` runs before every operation, on its thread, and may throw, block or use this file
  /// system; the operations that it makes itself are not hooked.
  void before_each(Hook hook);

  /// What a restart would find after a crash at this moment.
  [[nodiscard]] std::unique_ptr<FaultyFileSystem> after_crash(Crash crash,
                                                              std::uint64_t seed = 0) const;

  /// Throws the IoError that the operating system would for `code`, such as ENOSPC.
  [[noreturn]] static void fail(const Operation& operation, int code);

  std::unique_ptr<ReadableFile> open(const Path& file, Access access) override;
  std::unique_ptr<MappedFile> map(const Path& file) override;
  std::unique_ptr<WritableFile> create(const Path& file, const CreateOptions& options) override;
  std::unique_ptr<WritableFile> open_to_append(const Path& file) override;
  std::optional<FileStatus> status(const Path& path) override;
  std::vector<std::string> list(const Path& directory) override;
  bool make_directory(const Path& directory) override;
  void rename(const Path& from, const Path& to) override;
  void link(const Path& from, const Path& to) override;
  bool remove(const Path& path) override;
  void sync_directory(const Path& directory) override;

 private:
  struct Disk;
  class File;
  std::shared_ptr<Disk> disk_;
};

}  // namespace troupe
