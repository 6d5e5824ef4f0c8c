#pragma once

#include <cstdint>
#include <vector>

#include "compute/parallel/communicator.h"
#include "core/shape.h"

namespace troupe::training {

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
