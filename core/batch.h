#pragma once

#include <cstdint>
#include <vector>

namespace troupe {

/// What an encoder reads: one segment for each of the batch's, which may be empty. Padding is left
/// out, so positions can have gaps.
struct SourceSequences {
  std::vector<std::int32_t> tokens;
  std::vector<std::int32_t> positions;
  std::vector<std::int32_t> segment_offsets{0};
  /// As in Batch, counting the sources' tokens.
  std::int64_t first_token = 0;

  [[nodiscard]] std::int64_t token_count() const { return std::ssize(tokens); }

  void clear() {
    tokens.clear();
    positions.clear();
    segment_offsets.assign(1, 0);
    first_token = 0;
  }
};

/// Consecutive sequences of one step's global batch, laid end to end.
///
/// Tokens attend only within their segment. The segments cover every token; there is no padding
/// between them. A batch with no tokens is legal and adds nothing to the loss or the gradients.
struct Batch {
  // One entry per token.
  std::vector<std::int32_t> tokens;
  std::vector<std::int32_t> targets;
  std::vector<std::int32_t> positions;
  std::vector<float> loss_weights;

  /// Segment `s` is the tokens from `segment_offsets[s]` up to `segment_offsets[s + 1]`.
  std::vector<std::int32_t> segment_offsets{0};
  /// Per segment: which example of the data set it is.
  std::vector<std::int64_t> example_ids;

  /// The index of `tokens[0]` in the global batch. Dropout is keyed on it, not on the rank.
  std::int64_t first_token = 0;

  /// Only for a model with an encoder. A segment's `tokens` are then kDecoderStart and all of its
  /// `targets` but the last.
  SourceSequences source;
  static constexpr std::int32_t kDecoderStart = 0;

  [[nodiscard]] std::int64_t token_count() const { return std::ssize(tokens); }
  [[nodiscard]] std::int64_t segment_count() const { return std::ssize(segment_offsets) - 1; }

  /// Empties the batch and keeps its memory.
  void clear() {
    tokens.clear();
    targets.clear();
    positions.clear();
    loss_weights.clear();
    segment_offsets.assign(1, 0);
    example_ids.clear();
    first_token = 0;
    source.clear();
  }
};

}  // namespace troupe
