#pragma once

#include <cstddef>
#include <vector>

#include "compute/arena.h"
#include "core/batch.h"

namespace troupe::compute {

/// A micro-batch in device memory.
struct DeviceBatch {
  Indices tokens;
  Indices positions;
  const std::int32_t* targets = nullptr;
  const float* loss_weights = nullptr;
  Segments segments;
  const DropoutSeed* dropout_seed = nullptr;
  Buffer memory;
};

/// Checks batches and sends each to the device in one copy.
class BatchUploader {
 public:
  /// Tokens and targets must be below `vocab`, and positions below `context`.
  BatchUploader(Backend& backend, Arena& arena, std::int64_t vocab, std::int64_t context);

  /// An empty batch becomes one token of weight 0, so that its rank runs the same collectives as
  /// the others. Throws InputError for a value out of bounds, before the device sees it.
  DeviceBatch upload(const Batch& batch, RandomKey dropout_key);

 private:
  void sort_by_id(const std::vector<std::int32_t>& ids, std::vector<std::int32_t>& order);

  Backend& backend_;
  Arena& arena_;
  std::int64_t vocab_;
  std::int64_t context_;
  Batch filler_;
  std::vector<std::int32_t> token_order_;
  std::vector<std::int32_t> position_order_;
  std::vector<std::int32_t> starts_;
  std::vector<std::byte> packed_;
};

}  // namespace troupe::compute
