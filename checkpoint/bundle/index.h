// A TensorBundle is an index, PREFIX.index, and data files that hold nothing but tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/bundle/slice.h"
#include "checkpoint/retry.h"
#include "core/dtype.h"
#include "core/file_system.h"

namespace troupe::checkpoint {

/// Room for some ten million slices.
inline constexpr std::int64_t kMaxIndexMib = 1024;

struct Entry {
  DType dtype = DType::kFloat32;
  Shape shape;
  /// Where the bytes are, and their masked CRC.
  int shard = 0;
  std::int64_t offset = 0;
  std::int64_t size = 0;
  std::uint32_t crc = 0;
  /// If there are any, this entry has no bytes, and each slice has an entry under its `slice_key`.
  std::vector<Slice> slices;
};

struct BundleIndex {
  int shard_count = 1;
  /// The version of the format that wrote it.
  int producer = 1;
  std::map<std::string, Entry, std::less<>> entries;
};

Path index_file(const Path& prefix);
Path data_file(const Path& prefix, int shard, int shard_count);

/// Whether `name` has the form of an index's or a data file's name, with any prefix.
bool is_bundle_file(const std::string& name);

/// The bytes that TensorFlow would write.
std::string encode_index(const BundleIndex& index);

struct IndexRow {
  std::string_view key;
  std::string_view value;
};

/// An index's entries as it stores them: small, and in one piece.
class EncodedEntries {
 public:
  EncodedEntries() = default;
  explicit EncodedEntries(const BundleIndex& index);

  /// By key. They stay valid if this is moved.
  [[nodiscard]] std::vector<IndexRow> rows() const;

 private:
  std::vector<char> bytes_;
  /// Of each key and each value in turn.
  std::vector<std::size_t> sizes_;
};

/// With `rows`, whose keys must rise, in place of the entries of `index`.
std::string encode_index(const BundleIndex& index, std::span<const IndexRow> rows);

/// Atomically and durably publishes an encoded index, after making its data files' names durable.
void write_index(FileSystem& fs, const Path& prefix, std::string_view encoded, Patience patience);

/// Throws DamageError, or InputError for a size, byte order, version or type that troupe cannot
/// read.
BundleIndex read_index(FileSystem& fs, const Path& prefix);

}  // namespace troupe::checkpoint
