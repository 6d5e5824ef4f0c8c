#include "checkpoint/shard.h"

#include <cstring>

#include "checkpoint/bundle/writer.h"
#include "checkpoint/names.h"
#include "checkpoint/state_graph.h"

namespace troupe::checkpoint {
namespace {

std::int64_t state_bytes(const ShardRequest& request) {
  std::int64_t elements = 0;
  for (const Piece& piece : request.pieces) {
    const Shape shape = whole_shape(request.layout, piece);
    elements += element_count(slice_shape(row_slice(shape, piece.rows), shape));
  }
  return elements * std::int64_t{sizeof(float)};
}

// The job's folder is never made here: once a successor has taken it away, it must stay away.
void make_worker_folder(FileSystem& fs, const ShardRequest& request, SaveProgress& progress) {
  const Path job = job_folder(request.run, request.attempt.job);
  await_arrival(request.patience, job, [&] {
    progress.count_written(0);
    return exists(fs, job);
  });
  retry(request.patience, [&] {
    fs.make_directory(save_folder(request.run, request.attempt));
    fs.make_directory(worker_folder(request.run, request.attempt, request.rank));
  });
}

void add_pieces(BundleWriter& writer, const ShardRequest& request, SaveProgress& progress) {
  for (const Piece& piece : request.pieces) {
    if (piece.rows.empty()) continue;
    const Shape shape = whole_shape(request.layout, piece);
    const auto fill = [&](std::span<std::byte> to, std::int64_t offset) {
      const std::byte* from = static_cast<const std::byte*>(piece.values) + offset;
      progress.while_held([&] {
        if (request.download) {
          request.download(to, from);
        } else {
          std::memcpy(to.data(), from, to.size());
        }
      });
    };
    writer.add_slice(tensor_key(piece.variable, piece.slot), DType::kFloat32, shape,
                     row_slice(shape, piece.rows), fill);
  }
}

void add_graph_and_counters(BundleWriter& writer, const ShardRequest& request) {
  writer.add(kStepKey, HostTensor::of<std::int64_t>(DType::kInt64, {}, {request.attempt.step}));
  writer.add(kUpdateCountKey,
             HostTensor::of<std::int64_t>(DType::kInt64, {}, {request.update_count}));
  writer.add(kObjectGraphKey,
             {.dtype = DType::kString, .strings = {encode_graph(graph_of(request.layout))}});
}

}  // namespace

bool SaveProgress::wait_for_release(std::chrono::milliseconds limit) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, limit, [&] { return released_; });
}

void SaveProgress::cancel() {
  std::unique_lock lock(mutex_);
  cancelled_ = true;
  changed_.wait(lock, [&] { return !reading_; });
  released_ = true;
  changed_.notify_all();
}

void SaveProgress::while_held(const std::function<void()>& read) {
  {
    const std::scoped_lock lock(mutex_);
    if (cancelled_) throw SaveCancelled();
    reading_ = true;
  }
  read();  // If it throws, `release` ends the reading.
  const std::scoped_lock lock(mutex_);
  reading_ = false;
  if (cancelled_) changed_.notify_all();
}

void SaveProgress::release() {
  const std::scoped_lock lock(mutex_);
  reading_ = false;
  released_ = true;
  changed_.notify_all();
}

void SaveProgress::count_written(std::int64_t bytes) {
  if (cancelled_) throw SaveCancelled();
  bytes_written_ += bytes;
}

ShardReceipt write_shard(FileSystem& fs, const ShardRequest& request, CopyBuffer& buffer,
                         SaveProgress& progress) {
  const Path folder = worker_folder(request.run, request.attempt, request.rank);
  // Outside the `try`, so that a failure releases the state before it waits for the disk.
  std::optional<BundleWriter> writer;
  try {
    writer.emplace(
        fs, folder / kBundleName,
        WriterOptions{.buffer = &buffer,
                      .expected_bytes = state_bytes(request),
                      .prepare = [&] { make_worker_folder(fs, request, progress); },
                      .on_written = [&](std::int64_t bytes) { progress.count_written(bytes); },
                      .patience = request.patience});
    add_pieces(*writer, request, progress);
    progress.release();
    if (request.rank == 0) add_graph_and_counters(*writer, request);
    const BundleWriter::Written written = writer->finish();
    progress.count_written(0);
    return {request.attempt, request.rank, written.data_bytes, written.index_crc};
  } catch (...) {
    progress.release();
    writer.reset();
    try_to([&] { remove_tree(fs, folder); });
    throw;
  }
}

}  // namespace troupe::checkpoint
