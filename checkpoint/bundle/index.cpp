#include "checkpoint/bundle/index.h"

#include <fmt/core.h>
#include <fnmatch.h>
#include <leveldb/env.h>
#include <leveldb/table_builder.h>

#include <algorithm>
#include <limits>

#include "checkpoint/bundle/table_reader.h"
#include "core/error.h"
#include "core/foreign_files.h"
#include "core/printable.h"
#include "core/proto/tensorflow.pb.h"

namespace troupe::checkpoint {
namespace {

constexpr int kBundleVersion = 1;
constexpr std::size_t kBlockBytes = 262144;
constexpr int kMostAxes = 254;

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

/// Its errors name no file.
class IndexParser {
 public:
  BundleIndex parse(std::string_view contents) {
    bool has_header = false;
    for_each_row(contents, [&](std::string_view key, std::string_view value) {
      if (key.empty()) {
        parse_header(value);
        has_header = true;
      } else if (has_header) {
        index_.entries.emplace_hint(index_.entries.end(), key, parse_entry(key, value));
      }
    });
    if (!has_header) throw DamageError("it has no header");
    return std::move(index_);
  }

 private:
  void parse_header(std::string_view value) {
    proto::BundleHeader header;
    if (!header.ParseFromString(std::string(value)) || header.num_shards() < 1) {
      throw DamageError("its header is invalid");
    }
    if (header.big_endian()) throw InputError("it was written on a big-endian machine");
    if (header.version().min_consumer() > kBundleVersion) {
      throw InputError("it is in a newer bundle format than troupe reads");
    }
    index_.shard_count = header.num_shards();
    index_.producer = header.version().producer();
  }

  [[nodiscard]] Entry parse_entry(std::string_view key, std::string_view value) {
    const auto fault = [&](std::string_view what) {
      return fmt::format("the entry '{}' {}", printable_line(key), what);
    };
    proto::BundleEntry& message = message_;
    clear_for_reuse(message);
    if (!message.MergeFromString(std::string(value))) throw DamageError(fault("is invalid"));
    const auto dtype = dtype_from_number(message.dtype());
    if (!dtype) {
      throw InputError(fault(fmt::format("has the unknown type number {}", message.dtype())));
    }
    if (message.shape().dim_size() > kMostAxes) {
      throw DamageError(fault(fmt::format("has more than {} axes", kMostAxes)));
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
    if (!is_possible(entry)) throw DamageError(fault("is impossible"));
    return entry;
  }

  [[nodiscard]] bool is_possible(const Entry& entry) const {
    const auto element_size = static_cast<std::int64_t>(size_of(entry.dtype));
    std::int64_t least_size = std::max<std::int64_t>(element_size, 1);
    for (const std::int64_t size : entry.shape) {
      if (size < 0 || __builtin_mul_overflow(least_size, size, &least_size)) return false;
    }
    if (entry.shard < 0 || entry.shard >= index_.shard_count || entry.offset < 0 ||
        entry.size < 0 || entry.size > std::numeric_limits<std::int64_t>::max() - entry.offset) {
      return false;
    }
    if (!entry.slices.empty()) {
      return std::ranges::all_of(entry.slices,
                                 [&](const Slice& slice) { return fits(slice, entry.shape); });
    }
    return element_size == 0 ? entry.size >= least_size : entry.size == least_size;
  }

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
  const Path file = index_file(prefix);
  const std::string contents = read_limited(fs, file, kMaxIndexMib);
  try {
    return IndexParser().parse(contents);
  } catch (const DamageError& error) {
    throw DamageError(fmt::format("{} is damaged: {}", file.string(), error.what()));
  } catch (const InputError& error) {
    throw InputError(fmt::format("cannot read {}: {}", file.string(), error.what()));
  }
}

}  // namespace troupe::checkpoint
