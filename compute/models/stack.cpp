#include "compute/models/stack.h"

#include <cmath>

namespace troupe::compute {
namespace {

struct Part {
  const char* name;
  std::int64_t rows;
  Initializer initializer;
};

/// One layer that stacks several matrices over the same input.
LinearSpec fused(std::int64_t inputs, std::initializer_list<Part> parts, bool has_bias) {
  LinearSpec spec{.inputs = inputs, .has_bias = has_bias};
  for (const Part& part : parts) {
    spec.parts.push_back({part.name, {spec.outputs, spec.outputs + part.rows}, part.initializer});
    spec.outputs += part.rows;
  }
  return spec;
}

ActivationSpec activation_of(MlpKind kind, float dropout) {
  switch (kind) {
    case MlpKind::kRelu:
      return {Activation::kRelu, false, dropout};
    case MlpKind::kSwiglu:
      return {Activation::kSilu, true, dropout};
    case MlpKind::kGeglu:
      return {Activation::kGelu, true, dropout};
    case MlpKind::kGelu:
      break;
  }
  return {Activation::kGelu, false, dropout};
}

/// The sizes and starting weights of a block's layers.
struct Specs {
  [[nodiscard]] Part query() const { return {"query", c.heads * c.head_width(), start.query}; }
  [[nodiscard]] Part shared(const char* name) const {
    return {name, c.kv_heads * c.head_width(), start.key_and_value};
  }
  [[nodiscard]] LinearSpec qkv() const {
    return fused(c.width, {query(), shared("key"), shared("value")},
                 style.attention_has_bias || c.qkv_bias);
  }
  [[nodiscard]] LinearSpec cross_query() const {
    return {c.width, query().rows, start.query, style.attention_has_bias};
  }
  [[nodiscard]] LinearSpec cross_kv() const {
    return fused(c.width, {shared("key"), shared("value")}, style.attention_has_bias);
  }
  [[nodiscard]] LinearSpec attention_out() const {
    return {query().rows, c.width, start.attention_out, style.attention_has_bias};
  }
  [[nodiscard]] LinearSpec mlp_in() const {
    if (!activation_of(c.activation, 0).gated) {
      return {c.width, c.ffn, start.mlp_in, style.mlp_has_bias};
    }
    return fused(c.width, {{"gate", c.ffn, start.mlp_in}, {"up", c.ffn, start.mlp_in}},
                 style.mlp_has_bias);
  }
  [[nodiscard]] LinearSpec mlp_out() const {
    return {c.ffn, c.width, start.mlp_out, style.mlp_has_bias};
  }

  const ModelConfig& c;
  const BlockStyle& style;
  const BlockInitializers& start = style.initializers;
};

std::vector<Block> make_blocks(ParameterLayout& layout, const std::string& prefix,
                               std::int64_t layers, const ModelConfig& config,
                               const BlockStyle& style) {
  std::vector<Block> blocks;
  blocks.reserve(layers);
  for (std::int64_t i = 0; i < layers; ++i) {
    blocks.emplace_back(layout.add_group(prefix + "blocks/" + std::to_string(i)), config, style);
  }
  return blocks;
}

}  // namespace

BlockInitializers small_normal_initializers(std::int64_t layers) {
  const Initializer residual{.deviation = kSmallNormal.deviation /
                                          std::sqrt(2 * static_cast<float>(layers))};
  return {kSmallNormal, kSmallNormal, residual, kSmallNormal, residual};
}

Block::Block(ParameterGroup& group, const ModelConfig& config, const BlockStyle& style)
    : group_(group),
      dropout_(style.residual_dropout),
      attention_{{config.heads, config.kv_heads},
                 style.causal,
                 style.scaled_attention,
                 style.attention_dropout},
      activation_(activation_of(config.activation, style.hidden_dropout)),
      attention_norm_(group, "attention_norm", config.width, style.norm, config.norm_eps),
      qkv_(group, "qkv", Specs{config, style}.qkv()),
      attention_out_(group, "attention_out", Specs{config, style}.attention_out()),
      mlp_norm_(group, "mlp_norm", config.width, style.norm, config.norm_eps),
      mlp_in_(group, "mlp_in", Specs{config, style}.mlp_in()),
      mlp_out_(group, "mlp_out", Specs{config, style}.mlp_out()) {
  if (config.qk_norm) {
    head_norms_ = {{group, "query_norm", config.head_width(), NormKind::kRms, config.norm_eps},
                   {group, "key_norm", config.head_width(), NormKind::kRms, config.norm_eps}};
  }
  if (style.attends_to_source) {
    const Specs specs{config, style};
    cross_ = {{group, "cross_norm", config.width, style.norm, config.norm_eps},
              {group, "cross_query", specs.cross_query()},
              {group, "cross_kv", specs.cross_kv()},
              {group, "cross_out", specs.attention_out()}};
  }
}

Residual Block::forward(Tape& tape, const Residual& in, const StackContext& context) const {
  Residual stream = attend(tape, in, context);
  if (cross_) stream = attend_to_source(tape, stream, *cross_, context.source);
  return feed_forward(tape, stream);
}

Residual Block::attend(Tape& tape, const Residual& in, const StackContext& context) const {
  const Heads& heads = attention_.heads;
  const auto [sum, x] = add_norm(tape, in, attention_norm_, dropout_);
  Tensor qkv = linear(tape, x, qkv_);
  if (head_norms_) qkv = normalize_heads(tape, qkv, heads, head_norms_->queries, head_norms_->keys);
  if (context.rotary_angles) qkv = rotary(tape, std::move(qkv), heads, context.rotary_angles);
  const Tensor mixed =
      self_attention(tape, qkv, context.segments, attention_, context.attention_bias);
  return {sum, linear(tape, mixed, attention_out_)};
}

Residual Block::attend_to_source(Tape& tape, const Residual& in, const CrossAttention& layers,
                                 const Source& source) const {
  const auto [sum, x] = add_norm(tape, in, layers.norm, dropout_);
  const Tensor mixed = cross_attention(tape, linear(tape, x, layers.query), source,
                                       layers.keys_and_values, attention_);
  return {sum, linear(tape, mixed, layers.out)};
}

Residual Block::feed_forward(Tape& tape, const Residual& in) const {
  const auto [sum, x] = add_norm(tape, in, mlp_norm_, dropout_);
  const Tensor hidden = activation(tape, linear(tape, x, mlp_in_), activation_);
  return {sum, linear(tape, hidden, mlp_out_)};
}

Stack::Stack(ParameterLayout& layout, const std::string& prefix, std::int64_t layers,
             const ModelConfig& config, const BlockStyle& style)
    : dropout_(style.residual_dropout),
      blocks_(make_blocks(layout, prefix, layers, config, style)),
      final_group_(layout.add_group(prefix + "final_norm")),
      final_norm_(final_group_, "", config.width, style.norm, config.norm_eps) {}

Tensor Stack::forward(Tape& tape, Tensor embedded, const StackContext& context) const {
  Residual stream{.update = std::move(embedded)};
  for (const Block& block : blocks_) {
    // The context is copied, as a recomputed block runs again after the caller has returned.
    stream = tape.block(block.group(), stream, [&tape, &block, context](const Residual& in) {
      return block.forward(tape, in, context);
    });
  }
  return tape.use(final_group_, [&] { return add_norm(tape, stream, final_norm_, dropout_).out; });
}

}  // namespace troupe::compute
