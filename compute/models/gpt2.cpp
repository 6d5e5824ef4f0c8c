// GPT-2 (Radford et al., 2019): a pre-norm decoder with learned positions and a tied output layer.
#include "compute/models/stack.h"
#include "compute/models/vocabulary.h"
#include "compute/optim/muon_recipe.h"

namespace troupe::compute {
namespace {

BlockStyle style_of(const ModelConfig& config) {
  const auto dropout = static_cast<float>(config.dropout);
  return {.attention_has_bias = true,
          .mlp_has_bias = true,
          .residual_dropout = dropout,
          .attention_dropout = dropout,
          .initializers = small_normal_initializers(config.layers)};
}

class Gpt2 final : public Model {
 public:
  Gpt2(const ModelConfig& config, ParameterLayout& layout)
      : vocabulary_(config, layout, kSmallNormal),
        positions_(vocabulary_.group().add({.name = "positions",
                                            .shape = {config.context, config.width},
                                            .initializer = kSmallNormal})),
        stack_(layout, "", config.layers, config, style_of(config)),
        output_(vocabulary_.add_output(layout, kSmallNormal)) {}

  Tensor decode(Tape& tape, const DeviceBatch& batch, const Encoded& /*encoded*/) const override {
    Tensor x = tape.use(vocabulary_.group(), [&] {
      return embedding(tape, {&vocabulary_.tokens(), batch.tokens}, {&positions_, batch.positions});
    });
    return stack_.forward(tape, std::move(x), {batch.segments});
  }

  [[nodiscard]] OutputLayer output() const override { return output_; }

 private:
  Vocabulary vocabulary_;
  const Parameter& positions_;
  Stack stack_;
  OutputLayer output_;
};

void check(const ModelConfig& config) { refuse_options_but(config, {"norm_eps"}); }

}  // namespace

void register_gpt2(Registry<Architecture>& architectures, Registry<Preset>& presets) {
  architectures.add("gpt2", "a decoder with learned positions, layer norm and GELU",
                    {check, build<Gpt2>, "tiny"});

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
              {from_scratch(4, 128, 4, 64), 12, 1e-3, tiny_muon_recipe()});
  presets.add("small", "GPT-2 style, 11M parameters", {from_scratch(6, 384, 6, 256), 16, 1e-3});
  presets.add("gpt2", "GPT-2, 124M parameters", {published(12, 768), 512, 6e-4});
  presets.add("gpt2-medium", "GPT-2, 355M parameters", {published(24, 1024), 512, 3e-4});
  presets.add("gpt2-large", "GPT-2, 774M parameters", {published(36, 1280), 512, 2.5e-4});
  presets.add("gpt2-xl", "GPT-2, 1.6B parameters", {published(48, 1600), 512, 2e-4});
}

}  // namespace troupe::compute
