#include "tests/support/faulty_file_system.h"

#include <algorithm>
#include <cerrno>
#include <deque>
#include <map>
#include <mutex>
#include <random>

#include "core/error.h"

namespace troupe {
namespace {

using Operation = FaultyFileSystem::Operation;
using Lock = std::unique_lock<std::mutex>;

constexpr int kNone = -1;

struct Inode {
  bool is_directory = false;
  std::map<std::string, int> entries;
  std::string contents;
  std::string synced_contents;
};

struct Name {
  int directory = kNone;
  std::string name;
};

/// Creating, renaming or removing. It is durable once either of its directories is synced.
struct NameChange {
  int inode = kNone;
  Name from;
  Name to;
  bool synced = false;
};

class Copy final : public MappedFile {
 public:
  explicit Copy(std::string contents) : contents_(std::move(contents)) {}
  [[nodiscard]] std::span<const std::byte> bytes() const override {
    return std::as_bytes(std::span(contents_));
  }

 private:
  std::string contents_;
};

}  // namespace

struct FaultyFileSystem::Disk {
  /// Runs the hook and then locks the disk.
  Lock begin(const Operation& operation) {
    thread_local bool in_hook = false;
    Lock lock(mutex);
    const std::shared_ptr<Hook> current = hook;
    if (in_hook || !current || !*current) return lock;
    lock.unlock();
    in_hook = true;
    const std::unique_ptr<bool, void (*)(bool*)> leave(&in_hook, [](bool* flag) { *flag = false; });
    (*current)(operation);
    lock.lock();
    return lock;
  }

  Inode& at(int id) { return inodes.at(static_cast<std::size_t>(id)); }

  int find(const Path& path) {
    int id = 0;
    for (const Path& part : path.lexically_normal().relative_path()) {
      if (part.empty() || part == ".") continue;
      const auto entry = at(id).entries.find(part);
      if (entry == at(id).entries.end()) return kNone;
      id = entry->second;
    }
    return id;
  }

  int require(const Operation& operation, const Path& path, bool directory) {
    const int id = find(path);
    if (id == kNone) fail(operation, ENOENT);
    if (at(id).is_directory != directory) fail(operation, directory ? ENOTDIR : EISDIR);
    return id;
  }

  Name name_of(const Operation& operation, const Path& path) {
    return {require(operation, parent_of(path), true),
            (path.has_filename() ? path : path.parent_path()).filename()};
  }

  int add(const Operation& operation, bool directory) {
    if (find(operation.path) != kNone) fail(operation, EEXIST);
    const auto id = static_cast<int>(inodes.size());
    inodes.push_back({directory});
    apply({id, {}, name_of(operation, operation.path)});
    return id;
  }

  void apply(const NameChange& change) {
    const auto is_inode = [&](const auto& entry) { return entry.second == change.inode; };
    if (at(change.inode).is_directory) {
      // It has one name, even if an earlier rename of it was lost.
      for (Inode& inode : inodes) std::erase_if(inode.entries, is_inode);
    } else if (change.from.directory != kNone) {
      std::erase_if(at(change.from.directory).entries, [&](const auto& entry) {
        return is_inode(entry) && entry.first == change.from.name;
      });
    }
    if (change.to.directory != kNone) {
      at(change.to.directory).entries[change.to.name] = change.inode;
    }
    history.push_back(change);
  }

  std::mutex mutex;
  std::shared_ptr<Hook> hook;
  std::deque<Inode> inodes{Inode{true}};
  std::vector<NameChange> history;
};

class FaultyFileSystem::File final : public ReadableFile, public WritableFile {
 public:
  File(std::shared_ptr<Disk> disk, Path path, int id, Access access)
      : disk_(std::move(disk)),
        path_(std::move(path)),
        inode_(disk_->at(id)),
        size_(std::ssize(inode_.contents)),
        access_(access) {}

  [[nodiscard]] std::int64_t size() const override { return size_; }
  [[nodiscard]] bool is_cached(std::int64_t /*offset*/) const override { return false; }

  [[nodiscard]] std::size_t read_at(std::int64_t offset, std::span<std::byte> to) const override {
    const Lock lock = begin_transfer("read_at", offset, to);
    if (offset >= std::ssize(inode_.contents)) return 0;
    return inode_.contents.copy(reinterpret_cast<char*>(to.data()), to.size(), offset);
  }

  void append(std::string_view bytes) override {
    const Lock lock = disk_->begin({"append", path_});
    inode_.contents += bytes;
  }

  void write_at(std::int64_t offset, std::span<const std::byte> bytes) override {
    const Lock lock = begin_transfer("write_at", offset, bytes);
    inode_.contents.resize(std::max(inode_.contents.size(), offset + bytes.size()));
    std::ranges::copy(bytes, reinterpret_cast<std::byte*>(inode_.contents.data()) + offset);
  }

  void reserve(std::int64_t /*size*/) override { disk_->begin({"reserve", path_}); }

  void resize(std::int64_t size) override {
    const Lock lock = disk_->begin({"resize", path_});
    inode_.contents.resize(size);
  }

  void sync() override {
    const Lock lock = disk_->begin({"sync", path_});
    inode_.synced_contents = inode_.contents;
  }

 private:
  [[nodiscard]] Lock begin_transfer(std::string_view name, std::int64_t offset,
                                    std::span<const std::byte> bytes) const {
    const auto all = reinterpret_cast<std::uintptr_t>(bytes.data()) | bytes.size() | offset;
    if (access_ == Access::kDirect && all % kDirectAlignment != 0) fail({name, path_}, EINVAL);
    return disk_->begin({name, path_});
  }

  std::shared_ptr<Disk> disk_;
  Path path_;
  Inode& inode_;
  std::int64_t size_;
  Access access_;
};

bool Operation::changes_something() const {
  return name != "open" && name != "map" && name != "read_at" && name != "status" && name != "list";
}

std::string Operation::describe() const {
  return std::string(name) + " " + path.string() + (target.empty() ? "" : " " + target.string());
}

FaultyFileSystem::FaultyFileSystem() : disk_(std::make_shared<Disk>()) {}
FaultyFileSystem::~FaultyFileSystem() = default;

void FaultyFileSystem::before_each(Hook hook) {
  const Lock lock(disk_->mutex);
  disk_->hook = std::make_shared<Hook>(std::move(hook));
}

std::unique_ptr<FaultyFileSystem> FaultyFileSystem::after_crash(Crash crash,
                                                                std::uint64_t seed) const {
  const Lock lock(disk_->mutex);
  auto survivor = std::make_unique<FaultyFileSystem>();
  Disk& disk = *survivor->disk_;
  disk.inodes = disk_->inodes;
  if (crash == Crash::kProcess) {
    disk.history = disk_->history;
    return survivor;
  }
  std::mt19937_64 random(seed);
  const auto lucky = [&] { return crash == Crash::kPowerAtRandom && random() % 2 == 0; };
  for (Inode& inode : disk.inodes) {
    inode.entries.clear();
    if (lucky()) inode.synced_contents = inode.contents;
    inode.contents = inode.synced_contents;
  }
  for (const NameChange& change : disk_->history) {
    if (change.synced || lucky()) disk.apply({change.inode, change.from, change.to, true});
  }
  return survivor;
}

void FaultyFileSystem::fail(const Operation& operation, int code) {
  throw IoError("cannot " + operation.describe(), {code, std::generic_category()});
}

std::unique_ptr<ReadableFile> FaultyFileSystem::open(const Path& file, Access access) {
  const Operation operation{"open", file};
  const Lock lock = disk_->begin(operation);
  return std::make_unique<File>(disk_, file, disk_->require(operation, file, false), access);
}

std::unique_ptr<MappedFile> FaultyFileSystem::map(const Path& file) {
  const Operation operation{"map", file};
  const Lock lock = disk_->begin(operation);
  return std::make_unique<Copy>(disk_->at(disk_->require(operation, file, false)).contents);
}

std::unique_ptr<WritableFile> FaultyFileSystem::create(const Path& file,
                                                       const CreateOptions& options) {
  const Operation operation{"create", file};
  const Lock lock = disk_->begin(operation);
  return std::make_unique<File>(disk_, file, disk_->add(operation, false), options.access);
}

std::unique_ptr<WritableFile> FaultyFileSystem::open_to_append(const Path& file) {
  const Operation operation{"open_to_append", file};
  const Lock lock = disk_->begin(operation);
  if (disk_->find(file) == kNone) disk_->add(operation, false);
  return std::make_unique<File>(disk_, file, disk_->require(operation, file, false),
                                Access::kBuffered);
}

std::optional<FileStatus> FaultyFileSystem::status(const Path& path) {
  const Lock lock = disk_->begin({"status", path});
  const int id = disk_->find(path);
  if (id == kNone) return std::nullopt;
  const Inode& inode = disk_->at(id);
  return FileStatus{inode.is_directory ? FileKind::kDirectory : FileKind::kFile,
                    std::ssize(inode.contents)};
}

std::vector<std::string> FaultyFileSystem::list(const Path& directory) {
  const Operation operation{"list", directory};
  const Lock lock = disk_->begin(operation);
  std::vector<std::string> names;
  for (const auto& [name, id] : disk_->at(disk_->require(operation, directory, true)).entries) {
    names.push_back(name);
  }
  return names;
}

bool FaultyFileSystem::make_directory(const Path& directory) {
  const Operation operation{"make_directory", directory};
  const Lock lock = disk_->begin(operation);
  const int id = disk_->find(directory);
  if (id != kNone && disk_->at(id).is_directory) return false;
  disk_->add(operation, true);
  return true;
}

void FaultyFileSystem::rename(const Path& from, const Path& to) {
  const Operation operation{"rename", from, to};
  const Lock lock = disk_->begin(operation);
  const int id = disk_->find(from);
  if (id == kNone) fail(operation, ENOENT);
  if (const int old = disk_->find(to); old != kNone) {
    if (old == id) return;
    disk_->require(operation, to, disk_->at(id).is_directory);
    if (!disk_->at(old).entries.empty()) fail(operation, ENOTEMPTY);
  }
  disk_->apply({id, disk_->name_of(operation, from), disk_->name_of(operation, to)});
}

void FaultyFileSystem::link(const Path& from, const Path& to) {
  const Operation operation{"link", from, to};
  const Lock lock = disk_->begin(operation);
  if (disk_->find(to) != kNone) fail(operation, EEXIST);
  disk_->apply({disk_->require(operation, from, false), {}, disk_->name_of(operation, to)});
}

bool FaultyFileSystem::remove(const Path& path) {
  const Operation operation{"remove", path};
  const Lock lock = disk_->begin(operation);
  const int id = disk_->find(path);
  if (id == kNone) return false;
  if (!disk_->at(id).entries.empty()) fail(operation, ENOTEMPTY);
  disk_->apply({id, disk_->name_of(operation, path), {}});
  return true;
}

void FaultyFileSystem::sync_directory(const Path& directory) {
  const Operation operation{"sync_directory", directory};
  const Lock lock = disk_->begin(operation);
  const int id = disk_->require(operation, directory, true);
  for (NameChange& change : disk_->history) {
    if (change.from.directory == id || change.to.directory == id) change.synced = true;
  }
}

}  // namespace troupe
