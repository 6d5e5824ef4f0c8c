// A small model of each family, and batches for it.
#pragma once

#include <array>
#include <string>

#include "compute/learner.h"
#include "core/shape.h"

namespace troupe::compute::testing {

inline constexpr std::array kFamilies = {"gpt2", "llama", "t5", "transformer", "lstm_seq2seq"};

inline ModelConfig small_model(const std::string& family) {
  ModelConfig model = presets().find(default_preset(family)).model;
  model.layers = 3;
  model.width = 32;
  model.vocab = 50;
  model.context = 64;
  model.dropout = 0.1;
  if (model.ffn > 0) model.ffn = 48;
  return resolve(model);
}

/// Some `rows` of a step's sequences, which all have `length` tokens on both sides.
inline Batch made_up_batch(const ModelConfig& model, std::int64_t step, Range rows,
                           std::int64_t length) {
  Batch batch;
  const auto fill = [&](auto& side, std::int64_t stride) {
    side.first_token = rows.begin * length;
    for (std::int64_t t = side.first_token; t < rows.end * length; ++t) {
      side.tokens.push_back(static_cast<int>(1 + (t * t * stride + step) % (model.vocab - 1)));
      side.positions.push_back(static_cast<int>(t % length));
      if ((t + 1) % length == 0) side.segment_offsets.push_back(std::ssize(side.tokens));
    }
  };
  fill(batch, 3);
  if (has_encoder(model.name)) fill(batch.source, 5);
  batch.targets = batch.tokens;
  batch.loss_weights.assign(batch.tokens.size(), 1);
  return batch;
}

}  // namespace troupe::compute::testing
