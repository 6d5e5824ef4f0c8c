// The ways in which sequences are put together. Changing one changes the order of every run.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/random.h"
#include "data/sequences.h"

namespace troupe::data {

/// Indices of sequences.
using Members = std::vector<std::uint32_t>;

/// Sequences in groups, as many in every epoch. Each is in one group of an epoch.
class Groups {
 public:
  virtual ~Groups() = default;

  [[nodiscard]] virtual std::int64_t count() const = 0;
  /// Appends the indices of the sequences that `group` has in the epoch with that key.
  virtual void list(std::int64_t group, RandomKey epoch, std::vector<std::int64_t>& to) const = 0;
};

/// The first `count` sequences, each on its own.
std::unique_ptr<Groups> first_singly(std::int64_t count);
std::unique_ptr<Groups> singly(Members members);

/// Rows of up to `seq_len` tokens, or of one longer sequence. A row takes sequences in a shuffled
/// order while they fit, and then the longest that still do: it is full, and yet not sorted by
/// length. All epochs have the same rows.
std::unique_ptr<Groups> packed(const Sequences& sequences, const Members& members,
                               std::int64_t seq_len);

/// Batches of up to `batch_tokens` on either side, or of one longer sequence. Each is drawn from
/// one bucket of lengths, whose bounds start at 8 and grow by a tenth. Each epoch draws anew.
std::unique_ptr<Groups> bucketed(const Sequences& sequences, const Members& members,
                                 std::int64_t batch_tokens);

}  // namespace troupe::data
