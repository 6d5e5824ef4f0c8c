#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "compute/models/model_config.h"
#include "compute/parallel/communicator.h"
#include "core/dtype.h"
#include "core/shape.h"

namespace troupe::training {

/// The sequences that keep a device busy: the larger a model, the fewer it takes. The memory plan
/// lowers the number where they do not fit. Runs resume to the same bits only while this rule
/// stays.
inline std::int64_t default_micro_batch_size(std::int64_t ample_tokens,
                                             const compute::ModelConfig& model, DType precision,
                                             std::int64_t seq_len) {
  // Twice GPT-2 124M's in bf16.
  constexpr std::int64_t kMostBytesPerToken = 600'000;
  const std::int64_t bytes_per_token = model.layers * (8 * model.width + 2 * model.ffn) *
                                       static_cast<std::int64_t>(size_of(precision));
  const std::int64_t tokens =
      std::min(ample_tokens, ample_tokens * kMostBytesPerToken / bytes_per_token);
  return std::max<std::int64_t>(1, tokens / seq_len);
}

/// The rows of a global batch that each of this rank's micro-batches takes, at most
/// `micro_batch_size` at a time. All ranks get equally many micro-batches, so some may be empty.
inline std::vector<Range> split_batch(std::int64_t batch_size, std::int64_t micro_batch_size,
                                      const compute::RankPlace& place) {
  const Range own = even_part(batch_size, place.size, place.rank);
  const std::int64_t count = ceil_div(ceil_div(batch_size, place.size), micro_batch_size);
  std::vector<Range> micro_batches;
  micro_batches.reserve(count);
  for (std::int64_t index = 0; index < count; ++index) {
    const Range part = even_part(own.size(), count, index);
    micro_batches.push_back({own.begin + part.begin, own.begin + part.end});
  }
  return micro_batches;
}

}  // namespace troupe::training
