#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compute/decoding/decoder_cache.h"
#include "compute/network.h"

namespace troupe::compute {

/// Runs a model on sequences that grow by a token at a time. It chooses no token itself.
/// The network must be a lone rank's, and must run nothing else meanwhile.
class Decoder {
 public:
  using Tokens = std::vector<std::int32_t>;

  /// Starts a sequence for each prompt, which for a model with an encoder is its source. The
  /// prompts are not empty, and suit the model's vocabulary and context. `advance` is called fewer
  /// than `most_tokens` times. A pass takes about `pass_tokens` tokens of the prompts at most.
  Decoder(Network& network, const std::vector<Tokens>& prompts, std::int64_t most_tokens,
          std::int64_t pass_tokens);

  /// For the next token of a sequence. Valid until `advance`.
  [[nodiscard]] std::span<const float> logits(std::int64_t sequence) const;

  /// Sequence i becomes the one that was `parents[i]`, followed by `tokens[i]`. The sequences must
  /// stay in the order of their prompts, and at least one must be left.
  void advance(std::span<const std::int32_t> parents, std::span<const std::int32_t> tokens);

 private:
  /// Sequences laid end to end, on the host and then on the device.
  struct Packed;
  struct Sent {
    DeviceIntegers tokens;
    DeviceIntegers positions;
    DeviceIntegers offsets;

    [[nodiscard]] DeviceSequences view() const;
  };

  DeviceIntegers send(std::span<const std::int32_t> values);
  Sent send(const Packed& packed);
  void encode(const std::vector<Tokens>& sources);
  void read_prompts(const std::vector<Tokens>& prompts, std::int64_t pass_tokens);
  Buffer decode(const Packed& packed);
  void classify(const Matrix& last_rows);

  Network& network_;
  bool has_encoder_;
  DecoderCache cache_;
  /// Per sequence.
  std::vector<std::int32_t> prompt_of_;
  Sent source_;
  Encoded encoded_;
  /// A row per sequence, padded as the output layer is.
  std::vector<float> logits_;
};

}  // namespace troupe::compute
