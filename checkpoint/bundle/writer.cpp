#include "checkpoint/bundle/writer.h"

#include <fmt/core.h>

#include <cstring>

#include "checkpoint/bundle/strings.h"
#include "core/checksum.h"
#include "core/error.h"

namespace troupe::checkpoint {
namespace {

constexpr std::size_t kOwnBufferBytes = 4 * CopyBuffer::kChunkBytes;

Fill fill_from(const void* bytes) {
  return [bytes](std::span<std::byte> to, std::int64_t offset) {
    std::memcpy(to.data(), static_cast<const std::byte*>(bytes) + offset, to.size());
  };
}

bool is_consistent(const HostTensor& tensor) {
  const auto count = static_cast<std::size_t>(element_count(tensor.shape));
  if (tensor.dtype == DType::kResource) return false;
  if (size_of(tensor.dtype) == 0) return tensor.strings.size() == count;
  return tensor.bytes.size() == count * size_of(tensor.dtype);
}

}  // namespace

BundleWriter::BundleWriter(FileSystem& fs, Path prefix, const WriterOptions& options)
    : fs_(fs),
      prefix_(std::move(prefix)),
      patience_(options.patience),
      stream_(options.buffer != nullptr ? *options.buffer : own_buffer_.emplace(kOwnBufferBytes),
              {[this, options] { return create_data_file(options); }, options.on_written}) {}

std::unique_ptr<WritableFile> BundleWriter::create_data_file(const WriterOptions& options) {
  const Path data = data_file(prefix_, 0, 1);
  if (options.prepare) {
    options.prepare();
  } else {
    if (exists(fs_, index_file(prefix_))) {
      throw InputError(index_file(prefix_).string() + " already exists");
    }
    make_directories(fs_, parent_of(prefix_));
    fs_.remove(data);  // Left by a write that was interrupted.
  }
  auto file = fs_.create(data, {.access = Access::kDirect});
  if (options.expected_bytes > 0) file->reserve(options.expected_bytes);
  return file;
}

void BundleWriter::add(const std::string& name, const HostTensor& tensor) {
  add_slice(name, tensor.shape, whole_slice(tensor.shape), tensor);
}

void BundleWriter::add_slice(const std::string& name, const Shape& whole, const Slice& slice,
                             const HostTensor& part) {
  if (!is_consistent(part) || (fits(slice, whole) && slice_shape(slice, whole) != part.shape)) {
    throw InputError(fmt::format("the elements of '{}' do not match its type and shape", name));
  }
  if (size_of(part.dtype) != 0) {
    add_slice(name, part.dtype, whole, slice, fill_from(part.bytes.data()));
    return;
  }
  const EncodedStrings encoded = encode_strings(part.dtype, part.strings);
  Entry& entry = new_entry(name, part.dtype, whole, slice);
  entry.size = std::ssize(encoded.bytes);
  entry.crc = encoded.crc;
  stream_.append(entry.size, fill_from(encoded.bytes.data()));
}

void BundleWriter::add_slice(const std::string& name, DType dtype, const Shape& whole,
                             const Slice& slice, const Fill& fill) {
  Entry& entry = new_entry(name, dtype, whole, slice);
  entry.size = element_count(entry.shape) * static_cast<std::int64_t>(size_of(dtype));
  entry.crc = masked_crc(stream_.append(entry.size, fill));
}

Entry& BundleWriter::new_entry(const std::string& name, DType dtype, const Shape& whole,
                               const Slice& slice) {
  if (name.empty() || name.front() == '\0') throw InputError("a tensor needs a name");
  if (!fits(slice, whole)) {
    throw InputError(fmt::format("the slice {} lies outside '{}', whose shape is {}",
                                 to_string(slice), name, troupe::to_string(whole)));
  }
  const Shape shape = slice_shape(slice, whole);
  const std::string key = shape == whole ? name : slice_key(name, slice);
  if (index_.entries.contains(key)) throw InputError(fmt::format("'{}' was added twice", name));
  if (key != name) {
    const auto [found, is_new] = index_.entries.try_emplace(name, Entry{dtype, whole});
    Entry& parent = found->second;
    if (!is_new && (parent.slices.empty() || parent.dtype != dtype || parent.shape != whole)) {
      throw InputError(
          fmt::format("'{}' was added before, whole or with another type or shape", name));
    }
    parent.slices.push_back(slice);
  }
  return index_.entries[key] = {.dtype = dtype, .shape = shape, .offset = stream_.size()};
}

BundleWriter::Written BundleWriter::finish() {
  stream_.finish();
  const std::string index = encode_index(index_);
  write_index(fs_, prefix_, index, patience_);
  return {stream_.size(), crc32c(index)};
}

}  // namespace troupe::checkpoint
