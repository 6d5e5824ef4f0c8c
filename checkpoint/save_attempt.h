// The plain values that the ranks of one save exchange.
#pragma once

#include <cstdint>
#include <string>

namespace troupe::checkpoint {

/// One try at saving one step.
struct SaveAttempt {
  /// `RunFolder::job`.
  std::string job;
  std::int64_t step = 0;
  /// Rises with every try that the job makes, whatever the step.
  std::int64_t number = 0;

  bool operator==(const SaveAttempt&) const = default;
};

/// Proof that one rank's shard is whole and synced.
struct ShardReceipt {
  SaveAttempt attempt;
  int rank = 0;
  /// The size of the data file and the CRC of the index, by which another host knows that it sees
  /// all of the shard.
  std::int64_t bytes = 0;
  std::uint32_t index_crc = 0;
};

}  // namespace troupe::checkpoint
