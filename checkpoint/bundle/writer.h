#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "checkpoint/bundle/data_stream.h"
#include "checkpoint/bundle/index.h"
#include "core/host_tensor.h"

namespace troupe::checkpoint {

struct WriterOptions {
  /// Without one, the writer has a small buffer of its own.
  CopyBuffer* buffer = nullptr;
  /// The space to claim up front.
  std::int64_t expected_bytes = 0;
  /// Runs off the caller's thread before the first file is created, in place of making the
  /// prefix's directory and refusing an existing bundle.
  std::function<void()> prepare;
  /// See `DataStream::Hooks`.
  std::function<void(std::int64_t bytes)> on_written;
  Patience patience = kDefaultPatience;
};

/// Writes a bundle of one shard, byte for byte as TensorFlow does. The bundle exists once `finish`
/// has published its index. Adding throws InputError for a repeated key or a slice that does not
/// fit; after an IoError the writer is of no further use.
class BundleWriter {
 public:
  BundleWriter(FileSystem& fs, Path prefix, const WriterOptions& options = {});

  void add(const std::string& name, const HostTensor& tensor);
  /// `part` holds one slice of a tensor of shape `whole`. Other bundles may hold the rest.
  void add_slice(const std::string& name, const Shape& whole, const Slice& slice,
                 const HostTensor& part);
  /// The same for fixed-size elements that are fetched bit by bit. `fill` is not kept.
  void add_slice(const std::string& name, DType dtype, const Shape& whole, const Slice& slice,
                 const Fill& fill);

  struct Written {
    std::int64_t data_bytes = 0;
    std::uint32_t index_crc = 0;
  };
  /// Makes the bundle durable.
  Written finish();

 private:
  /// The new entry for the slice's bytes, which are to follow at the end of the stream.
  Entry& new_entry(const std::string& name, DType dtype, const Shape& whole, const Slice& slice);
  std::unique_ptr<WritableFile> create_data_file(const WriterOptions& options);

  FileSystem& fs_;
  Path prefix_;
  Patience patience_;
  BundleIndex index_;
  std::optional<CopyBuffer> own_buffer_;
  DataStream stream_;
};

}  // namespace troupe::checkpoint
