#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/bundle/index.h"
#include "core/host_tensor.h"

namespace troupe::checkpoint {

/// Stores bytes in memory that the host cannot write directly.
using Upload = std::function<void(void* to, std::span<const std::byte> from)>;

/// A box of fixed-size elements, and the dense memory for it.
struct ReadTarget {
  std::string name;
  Slice slice;
  void* to = nullptr;
  /// For a tensor of floats: `to` takes them rounded to bf16.
  bool rounds = false;
};

/// Reads any box of any tensor, however it was sliced when written. Each stored slice that a read
/// touches is read whole, to verify its checksum. What is in the page cache comes from there, and
/// the rest by direct I/O.
///
/// Reads throw DamageError naming the file and tensor; InputError for an unknown name or a box
/// that is not stored exactly once; or IoError. Several threads may use one reader.
class BundleReader {
 public:
  BundleReader(FileSystem& fs, Path prefix);

  [[nodiscard]] const Path& prefix() const { return prefix_; }
  [[nodiscard]] int shard_count() const { return index_.shard_count; }
  /// Of the tensors, sorted.
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] bool contains(std::string_view name) const;
  [[nodiscard]] const Entry& entry(std::string_view name) const;

  [[nodiscard]] HostTensor read(const std::string& name) const;
  [[nodiscard]] HostTensor read(const std::string& name, const Slice& slice) const;

  /// Reads on several threads, for a caller with so many `cores`. If there is an `upload`, all
  /// bytes are stored through it, on the calling thread.
  void read_into(std::span<const ReadTarget> targets, int cores, const Upload& upload = {}) const;

  /// Checks that every tensor is all there, with the right checksums. Returns the bytes read.
  std::int64_t verify(int cores) const;

 private:
  struct Part;
  struct DataFile;

  [[nodiscard]] std::vector<Part> parts_of(const std::string& name, const Slice& slice) const;
  [[nodiscard]] std::shared_ptr<const DataFile> open(const Part& part) const;
  [[nodiscard]] std::vector<std::string> read_strings(const Part& part) const;
  void scan(const Part& part, std::span<std::byte> scratch, const Upload& upload) const;
  void scan_all(std::vector<Part> parts, int cores, const Upload& upload) const;
  [[noreturn]] void damaged(const Part& part, std::string_view why) const;

  FileSystem& fs_;
  Path prefix_;
  BundleIndex index_;
  mutable std::mutex mutex_;
  mutable std::map<int, std::shared_ptr<const DataFile>> open_files_;
};

}  // namespace troupe::checkpoint
