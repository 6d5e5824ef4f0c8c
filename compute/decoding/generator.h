// Continues prompts with a model's tokens: by sampling, greedily or by beam search.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "compute/decoding/sampling.h"
#include "compute/models/model_config.h"

namespace troupe::compute {

struct Network;

struct DecodingOptions {
  /// For each prompt, a stop token included.
  std::int64_t max_tokens = 1;
  std::vector<std::int32_t> stop_tokens;
  Sampling sampling;
  std::uint64_t seed = 0;
  /// More than 1 is beam search, which does not sample.
  std::int64_t beams = 1;
  /// A beam's score is its log probability divided by its length to this power.
  double length_penalty = 1;
  /// If set, a text that fills the context goes on from these tokens, followed by its own last half
  /// of a context. Not in beam search, and only for a model without an encoder.
  std::optional<std::vector<std::int32_t>> restart;
};

struct Prompt {
  /// For a model with an encoder, the source.
  std::vector<std::int32_t> tokens;
  /// With the seed it decides the random numbers, whatever other prompts are decoded beside it.
  std::uint64_t number = 0;
};

enum class Ending : std::uint8_t { kStopToken, kMaxTokens, kContext };

struct Continuation {
  /// Without the stop token.
  std::vector<std::int32_t> tokens;
  Ending ending = Ending::kStopToken;
  /// Only in beam search.
  double score = 0;
  /// Whether it outgrew the context, so that its end was chosen without sight of its start.
  bool restarted = false;
};

/// Gets a prompt's index and a token of its continuation.
using TokenSink = std::function<void(std::int64_t, std::int32_t)>;

/// Throws InputError for a prompt that is empty or longer than the context, or that has a token
/// which the model lacks.
void check_prompt(const ModelConfig& model, std::span<const std::int32_t> tokens);

/// Decodes the prompts together, on a lone rank. Returns the continuations of each: one, or as many
/// as there are beams with the best first. `sink` gets each token of the first once it is certain.
/// Throws as `check_prompt` does, and NonFiniteError.
std::vector<std::vector<Continuation>> generate(Network& network, std::span<const Prompt> prompts,
                                                const DecodingOptions& options,
                                                const TokenSink& sink = {});

}  // namespace troupe::compute
