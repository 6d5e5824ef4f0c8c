// The body that every transformer here shares: pre-norm blocks, and a last norm.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compute/models/model_config.h"
#include "compute/ops/ops.h"

namespace troupe::compute {

struct BlockInitializers {
  Initializer query;
  Initializer key_and_value;
  Initializer attention_out;
  Initializer mlp_in;
  Initializer mlp_out;
};

/// How one family's blocks differ from another's, beyond what a ModelConfig says.
struct BlockStyle {
  NormKind norm = NormKind::kLayer;
  bool attention_has_bias = false;
  bool mlp_has_bias = false;
  bool causal = true;
  bool scaled_attention = true;
  bool attends_to_source = false;
  /// On the stack's input and each sublayer's output; on attention's weights; on the hidden layer.
  float residual_dropout = 0;
  float attention_dropout = 0;
  float hidden_dropout = 0;
  BlockInitializers initializers;
};

/// GPT-2's: normal with deviation 0.02. The two layers that write to the residual stream start
/// smaller, so that the stream's variance does not grow with depth.
inline constexpr Initializer kSmallNormal{.deviation = 0.02F};
BlockInitializers small_normal_initializers(std::int64_t layers);

/// What all blocks of a pass read. Only `segments` is always there.
struct StackContext {
  Segments segments;
  Buffer rotary_angles;
  Tensor attention_bias;
  Source source;
};

class Block {
 public:
  Block(ParameterGroup& group, const ModelConfig& config, const BlockStyle& style);

  [[nodiscard]] const ParameterGroup& group() const { return group_; }
  Residual forward(Tape& tape, const Residual& in, const StackContext& context) const;

 private:
  struct HeadNorms {
    Norm queries;
    Norm keys;
  };

  struct CrossAttention {
    Norm norm;
    Linear query;
    Linear keys_and_values;
    Linear out;
  };

  Residual attend(Tape& tape, const Residual& in, const StackContext& context) const;
  Residual attend_to_source(Tape& tape, const Residual& in, const CrossAttention& layers,
                            const Source& source) const;
  Residual feed_forward(Tape& tape, const Residual& in) const;

  const ParameterGroup& group_;
  float dropout_;
  AttentionSpec attention_;
  ActivationSpec activation_;
  Norm attention_norm_;
  Linear qkv_;
  Linear attention_out_;
  Norm mlp_norm_;
  Linear mlp_in_;
  Linear mlp_out_;
  std::optional<HeadNorms> head_norms_;
  std::optional<CrossAttention> cross_;
};

class Stack {
 public:
  /// Adds the groups PREFIXblocks/N and PREFIXfinal_norm.
  Stack(ParameterLayout& layout, const std::string& prefix, std::int64_t layers,
        const ModelConfig& config, const BlockStyle& style);

  Tensor forward(Tape& tape, Tensor embedded, const StackContext& context) const;

 private:
  float dropout_;
  std::vector<Block> blocks_;
  ParameterGroup& final_group_;
  Norm final_norm_;
};

}  // namespace troupe::compute
