// GPT-2 (Radford et al., 2019): a pre-norm decoder with learned positions and a tied output layer.
#include "compute/models/gpt2.h"

#include <fmt/format.h>

#include <cmath>

#include "compute/ops/ops.h"

namespace troupe::compute {
namespace {

constexpr float kDeviation = 0.02F;
// Matrix products are fastest when the vocabulary is padded to a multiple of this.
constexpr std::int64_t kVocabMultiple = 64;

// The two layers of a block that write to the residual stream start smaller, so that the stream's
// variance does not grow with depth.
float residual_deviation(const ModelConfig& config) {
  return kDeviation / std::sqrt(2 * static_cast<float>(config.layers));
}

std::vector<LogicalMatrix> qkv_parts(std::int64_t width) {
  return {{"query", {0, width}}, {"key", {width, 2 * width}}, {"value", {2 * width, 3 * width}}};
}

class Block {
 public:
  Block(ParameterGroup& group, const ModelConfig& c)
      : group_(group),
        dropout_(static_cast<float>(c.dropout)),
        attention_{.heads = c.heads, .key_heads = c.heads, .causal = true, .dropout = dropout_},
        attention_norm_(group, "attention_norm", c.width),
        qkv_(group, "qkv", {c.width, 3 * c.width, kDeviation, qkv_parts(c.width)}),
        attention_out_(group, "attention_out", {c.width, c.width, residual_deviation(c)}),
        mlp_norm_(group, "mlp_norm", c.width),
        mlp_in_(group, "mlp_in", {c.width, c.ffn, kDeviation}),
        mlp_out_(group, "mlp_out", {c.ffn, c.width, residual_deviation(c)}) {}

  [[nodiscard]] const ParameterGroup& group() const { return group_; }

  Residual forward(Tape& tape, const Residual& in, const Segments& segments) const {
    const auto [sum, x] = add_norm(tape, in, attention_norm_, dropout_);
    const Tensor mixed = self_attention(tape, linear(tape, x, qkv_), segments, attention_);

    const auto [next_sum, y] =
        add_norm(tape, {sum, linear(tape, mixed, attention_out_)}, mlp_norm_, dropout_);
    const Tensor hidden = activation(tape, linear(tape, y, mlp_in_), Activation::kGelu);
    return {next_sum, linear(tape, hidden, mlp_out_)};
  }

 private:
  const ParameterGroup& group_;
  float dropout_;
  AttentionSpec attention_;
  LayerNorm attention_norm_;
  Linear qkv_;
  Linear attention_out_;
  LayerNorm mlp_norm_;
  Linear mlp_in_;
  Linear mlp_out_;
};

std::vector<Block> make_blocks(const ModelConfig& config, ParameterLayout& layout) {
  std::vector<Block> blocks;
  blocks.reserve(config.layers);
  for (std::int64_t i = 0; i < config.layers; ++i) {
    blocks.emplace_back(layout.add_group(fmt::format("blocks/{}", i)), config);
  }
  return blocks;
}

class Gpt2 final : public Model {
 public:
  Gpt2(const ModelConfig& c, ParameterLayout& layout)
      : dropout_(static_cast<float>(c.dropout)),
        tables_(layout.add_group("embedding")),
        tokens_(tables_.add({.name = "tokens",
                             .shape = {c.vocab, c.width},
                             .initializer = {.deviation = kDeviation},
                             .aliases = {"output/weight"},
                             .row_multiple = kVocabMultiple})),
        positions_(tables_.add({.name = "positions",
                                .shape = {c.context, c.width},
                                .initializer = {.deviation = kDeviation}})),
        blocks_(make_blocks(c, layout)),
        final_group_(layout.add_group("final_norm")),
        final_norm_(final_group_, "", c.width) {}

  Tensor decode(Tape& tape, const DeviceBatch& batch, const Encoded& /*encoded*/) const override {
    Residual stream;
    stream.update = tape.use(tables_, [&] {
      return embedding(tape, {&tokens_, batch.tokens}, {&positions_, batch.positions});
    });
    for (const Block& block : blocks_) {
      stream = tape.block(block.group(), stream, [&tape, &block, &batch](const Residual& in) {
        return block.forward(tape, in, batch.segments);
      });
    }
    return tape.use(final_group_,
                    [&] { return add_norm(tape, stream, final_norm_, dropout_).out; });
  }

  [[nodiscard]] OutputLayer output() const override { return {&tables_, &tokens_}; }

 private:
  float dropout_;
  ParameterGroup& tables_;
  const Parameter& tokens_;
  const Parameter& positions_;
  std::vector<Block> blocks_;
  ParameterGroup& final_group_;
  LayerNorm final_norm_;
};

void check(const ModelConfig& config) {
  if (config.kv_heads != config.heads) {
    throw InputError(fmt::format(
        "model.kv_heads is {}, but gpt2 has a key head for every query head; use model.kv_heads={}",
        config.kv_heads, config.heads));
  }
}

}  // namespace

void register_gpt2(Registry<Architecture>& architectures, Registry<Preset>& presets) {
  architectures.add("gpt2", "a decoder with learned positions, layer norm and GELU",
                    {check,
                     [](const ModelConfig& config, ParameterLayout& layout) {
                       return std::make_unique<Gpt2>(config, layout);
                     },
                     "tiny"});

  const auto from_scratch = [](std::int64_t layers, std::int64_t width, std::int64_t heads,
                               std::int64_t context) {
    return ModelConfig{
        .name = "gpt2", .layers = layers, .width = width, .heads = heads, .context = context};
  };
  const auto published = [&](std::int64_t layers, std::int64_t width) {
    ModelConfig config = from_scratch(layers, width, width / 64, 1024);
    config.vocab = 50257;
    return config;
  };
  presets.add("tiny", "GPT-2 style, 0.8M parameters: minutes on a CPU",
              {from_scratch(4, 128, 4, 64), 12, 1e-3});
  presets.add("small", "GPT-2 style, 11M parameters", {from_scratch(6, 384, 6, 256), 16, 1e-3});
  presets.add("gpt2", "GPT-2, 124M parameters", {published(12, 768), 512, 6e-4});
  presets.add("gpt2-medium", "GPT-2, 355M parameters", {published(24, 1024), 512, 3e-4});
  presets.add("gpt2-large", "GPT-2, 774M parameters", {published(36, 1280), 512, 2.5e-4});
  presets.add("gpt2-xl", "GPT-2, 1.6B parameters", {published(48, 1600), 512, 2e-4});
}

}  // namespace troupe::compute
