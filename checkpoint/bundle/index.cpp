#include "checkpoint/bundle/index.h"

#include <fmt/core.h>
#include <fnmatch.h>
#include <leveldb/env.h>
#include <leveldb/table.h>
#include <leveldb/table_builder.h>

#include <algorithm>
#include <memory>

#include "core/error.h"
#include "core/proto/tensorflow.pb.h"

namespace troupe::checkpoint {
namespace {

constexpr int kBundleVersion = 1;
constexpr std::size_t kBlockBytes = 262144;

class StringSink final : public leveldb::WritableFile {
 public:
  leveldb::Status Append(const leveldb::Slice& data) override {
    contents.append(data.data(), data.size());
    return {};
  }
  leveldb::Status Close() override { return {}; }
  leveldb::Status Flush() override { return {}; }
  leveldb::Status Sync() override { return {}; }

  std::string contents;
};

class StringSource final : public leveldb::RandomAccessFile {
 public:
  explicit StringSource(std::string_view contents) : contents_(contents) {}

  leveldb::Status Read(std::uint64_t offset, std::size_t count, leveldb::Slice* result,
                       char* /*scratch*/) const override {
    const std::string_view part = contents_.substr(std::min(offset, contents_.size()), count);
    *result = {part.data(), part.size()};
    return {};
  }

 private:
  std::string_view contents_;
};

/// Clear() would free the shape, and an index of thousands of shards has that many more entries.
void clear_for_reuse(proto::BundleEntry& message) {
  proto::TensorShape* const shape = message.has_shape() ? message.release_shape() : nullptr;
  message.Clear();
  message.set_allocated_shape(shape);
  message.mutable_shape()->Clear();
}

void fill_message(const Entry& entry, proto::BundleEntry& message) {
  clear_for_reuse(message);
  message.set_dtype(static_cast<int>(entry.dtype));
  proto::TensorShape& shape = *message.mutable_shape();
  for (const std::int64_t size : entry.shape) shape.add_dim()->set_size(size);
  message.set_shard_id(entry.shard);
  message.set_offset(entry.offset);
  message.set_size(entry.size);
  message.set_crc32c(entry.crc);
  for (const Slice& slice : entry.slices) {
    proto::TensorSlice& stored = *message.add_slices();
    for (const Extent& extent : slice) {
      proto::TensorSlice::Extent& axis = *stored.add_extent();
      axis.set_start(extent.start);
      if (extent.length != Extent::kWhole) axis.set_length(extent.length);
    }
  }
}

class IndexParser {
 public:
  explicit IndexParser(Path file) : file_(std::move(file)) {}

  BundleIndex parse(std::string_view contents) {
    StringSource source(contents);
    leveldb::Options options;
    options.paranoid_checks = true;
    leveldb::Table* opened = nullptr;
    check(leveldb::Table::Open(options, &source, contents.size(), &opened));
    const std::unique_ptr<leveldb::Table> table(opened);

    leveldb::ReadOptions verified;
    verified.verify_checksums = true;
    const std::unique_ptr<leveldb::Iterator> row(table->NewIterator(verified));
    row->SeekToFirst();
    check(row->status());
    if (!row->Valid() || !row->key().empty()) damaged("it has no header");
    parse_header(row->value().ToString());
    for (row->Next(); row->Valid(); row->Next()) {
      const std::string_view key(row->key().data(), row->key().size());
      index_.entries.emplace_hint(index_.entries.end(), key, parse_entry(key, row->value()));
    }
    check(row->status());
    return std::move(index_);
  }

  [[noreturn]] void damaged(std::string_view why) const {
    throw DamageError(fmt::format("{} is damaged: {}", file_.string(), why));
  }

 private:
  void check(const leveldb::Status& status) const {
    if (!status.ok()) damaged(status.ToString());
  }

  void parse_header(const std::string& value) {
    proto::BundleHeader header;
    if (!header.ParseFromString(value) || header.num_shards() < 1) damaged("its header is invalid");
    if (header.big_endian()) {
      throw InputError(file_.string() + " was written on a big-endian machine");
    }
    if (header.version().min_consumer() > kBundleVersion) {
      throw InputError(file_.string() + " is in a newer bundle format than troupe reads");
    }
    index_.shard_count = header.num_shards();
    index_.producer = header.version().producer();
  }

  [[nodiscard]] Entry parse_entry(std::string_view key, const leveldb::Slice& value) {
    proto::BundleEntry& message = message_;
    clear_for_reuse(message);
    if (!message.MergeFromString({value.data(), value.size()})) {
      damaged(fmt::format("the entry '{}' is invalid", key));
    }
    const auto dtype = dtype_from_number(message.dtype());
    if (!dtype) {
      throw InputError(fmt::format("'{}' in {} has the unknown type number {}", key, file_.string(),
                                   message.dtype()));
    }
    Entry entry{*dtype, {}, message.shard_id(), message.offset(), message.size(), message.crc32c()};
    entry.shape.reserve(message.shape().dim_size());
    for (const auto& dim : message.shape().dim()) entry.shape.push_back(dim.size());
    for (const auto& stored : message.slices()) {
      Slice& slice = entry.slices.emplace_back();
      slice.reserve(stored.extent_size());
      for (const auto& axis : stored.extent()) {
        slice.push_back(axis.has_length() ? Extent{axis.start(), axis.length()} : Extent{});
      }
    }
    if (!is_possible(entry)) damaged(fmt::format("the entry '{}' is impossible", key));
    return entry;
  }

  [[nodiscard]] bool is_possible(const Entry& entry) const {
    const auto element_size = static_cast<std::int64_t>(size_of(entry.dtype));
    std::int64_t least_size = std::max<std::int64_t>(element_size, 1);
    for (const std::int64_t size : entry.shape) {
      if (size < 0 || __builtin_mul_overflow(least_size, size, &least_size)) return false;
    }
    if (entry.shard < 0 || entry.shard >= index_.shard_count || entry.offset < 0) return false;
    if (!entry.slices.empty()) {
      return std::ranges::all_of(entry.slices,
                                 [&](const Slice& slice) { return fits(slice, entry.shape); });
    }
    return element_size == 0 ? entry.size >= least_size : entry.size == least_size;
  }

  Path file_;
  BundleIndex index_;
  proto::BundleEntry message_;
};

}  // namespace

Path index_file(const Path& prefix) { return prefix.string() + ".index"; }

Path data_file(const Path& prefix, int shard, int shard_count) {
  return fmt::format("{}.data-{:05}-of-{:05}", prefix.string(), shard, shard_count);
}

bool is_bundle_file(const std::string& name) {
  constexpr const char* kDataFile = "*.data-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]";
  return name.ends_with(".index") || ::fnmatch(kDataFile, name.c_str(), 0) == 0;
}

EncodedEntries::EncodedEntries(const BundleIndex& index) {
  proto::BundleEntry message;
  std::string value;
  for (const auto& [key, entry] : index.entries) {
    fill_message(entry, message);
    message.SerializeToString(&value);
    for (const std::string_view part : {std::string_view(key), std::string_view(value)}) {
      bytes_.insert(bytes_.end(), part.begin(), part.end());
      sizes_.push_back(part.size());
    }
  }
  bytes_.shrink_to_fit();
}

std::vector<IndexRow> EncodedEntries::rows() const {
  std::vector<IndexRow> rows;
  const char* next = bytes_.data();
  for (std::size_t at = 0; at < sizes_.size(); at += 2) {
    rows.push_back({{next, sizes_[at]}, {next + sizes_[at], sizes_[at + 1]}});
    next += sizes_[at] + sizes_[at + 1];
  }
  return rows;
}

std::string encode_index(const BundleIndex& index) {
  return encode_index(index, EncodedEntries(index).rows());
}

std::string encode_index(const BundleIndex& index, std::span<const IndexRow> rows) {
  proto::BundleHeader header;
  header.set_num_shards(index.shard_count);
  header.mutable_version()->set_producer(index.producer);

  leveldb::Options options;
  options.block_size = kBlockBytes;
  options.compression = leveldb::kNoCompression;
  StringSink sink;
  leveldb::TableBuilder table(options, &sink);
  table.Add("", header.SerializeAsString());
  for (const auto& [key, value] : rows) {
    table.Add({key.data(), key.size()}, {value.data(), value.size()});
  }
  table.Finish();
  return std::move(sink.contents);
}

void write_index(FileSystem& fs, const Path& prefix, std::string_view encoded, Patience patience) {
  const Path draft = index_file(prefix).string() + ".tmp";
  fs.remove(draft);
  write_file(fs, draft, encoded);
  fs.sync_directory(parent_of(prefix));
  rename_patiently(fs, draft, index_file(prefix), patience);
  fs.sync_directory(parent_of(prefix));
}

BundleIndex read_index(FileSystem& fs, const Path& prefix) {
  const std::string contents = read_file(fs, index_file(prefix));
  IndexParser parser(index_file(prefix));
  try {
    return parser.parse(contents);
  } catch (const std::bad_alloc&) {
    // LevelDB allocates whatever the footer asks for, and no checksum covers the footer.
    parser.damaged("a block's size is impossible");
  }
}

}  // namespace troupe::checkpoint
