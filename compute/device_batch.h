#pragma once

#include <cstddef>
#include <vector>

#include "compute/arena.h"
#include "compute/models/model_config.h"
#include "core/batch.h"

namespace troupe::compute {

struct DeviceSequences {
  Indices tokens;
  Indices positions;
  Segments segments;
  const DropoutSeed* dropout_seed = nullptr;
};

/// The tokens that have a loss, such as a chat's answers, and after them a few of weight 0.
struct ScoredTokens {
  /// Their rows in the batch. None if there is too little to gain by leaving the others out.
  Indices rows;
  const std::int32_t* targets = nullptr;
  const float* loss_weights = nullptr;
  /// For each token of the batch, its place in `rows`; for the others, a place of weight 0.
  Indices places;
};

/// A micro-batch in device memory.
struct DeviceBatch : DeviceSequences {
  const std::int32_t* targets = nullptr;
  const float* loss_weights = nullptr;
  /// Only for a model with an encoder.
  DeviceSequences source;
  /// The rows that attend to each segment of `source`. These are `segments`, except that in beam
  /// search the beams of one source share a segment.
  Segments by_source;
  Buffer memory;
  ScoredTokens scored;
};

/// Checks batches and sends each to the device in one copy.
class BatchUploader {
 public:
  BatchUploader(Backend& backend, Arena& arena, const ModelConfig& model);

  /// An empty batch becomes one token of weight 0, so that its rank runs the same collectives as
  /// the others. Throws InputError for a token or position that the model lacks, before the device
  /// sees it.
  DeviceBatch upload(const Batch& batch, RandomKey dropout_key);

 private:
  /// Where the fields of a DeviceSequences start in `packed_`.
  struct Offsets;

  template <class Sequences>
  Offsets pack(const Sequences& sequences, RandomKey dropout_key);
  void choose_scored(const Batch& batch);
  const std::vector<std::int32_t>& sorted_by_id(const std::vector<std::int32_t>& ids);

  Backend& backend_;
  Arena& arena_;
  std::int64_t vocab_;
  std::int64_t context_;
  bool has_encoder_;
  Batch filled_;
  struct {
    std::vector<std::int32_t> rows;
    std::vector<std::int32_t> targets;
    std::vector<float> loss_weights;
    std::vector<std::int32_t> places;
  } scored_;
  std::vector<std::int32_t> order_;
  std::vector<std::int32_t> starts_;
  std::vector<std::byte> packed_;
};

}  // namespace troupe::compute
