// Llama (Touvron et al., 2023): a decoder with RMS norms, rotary positions, grouped keys and
// SwiGLU. With its options it is also Llama 3, Qwen2 and Qwen3.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "compute/models/stack.h"
#include "compute/models/vocabulary.h"
#include "compute/optim/muon_recipe.h"

namespace troupe::compute {
namespace {

/// In fp32, as the published models were trained with. Llama 3 slows the frequencies that made few
/// turns in its first context, leaves the fast ones, and blends between the two.
std::vector<float> rotary_frequencies(const ModelConfig& c) {
  const auto size = static_cast<float>(c.head_width());
  std::vector<float> frequencies;
  for (std::int64_t i = 0; i < c.head_width(); i += 2) {
    const double plain =
        1 / std::pow(static_cast<float>(c.rope_theta), static_cast<float>(i) / size);
    const double turns = plain * static_cast<double>(c.rope_context) / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - c.rope_low) / (c.rope_high - c.rope_low), 0.0, 1.0);
    frequencies.push_back(static_cast<float>(std::lerp(plain / c.rope_factor, plain, kept)));
  }
  return frequencies;
}

class Llama final : public Model {
 public:
  Llama(const ModelConfig& config, ParameterLayout& layout)
      : vocabulary_(config, layout, kSmallNormal),
        frequencies_(layout.add_constant(rotary_frequencies(config))),
        stack_(layout, "", config.layers, config,
               {.norm = NormKind::kRms,
                .attention_dropout = static_cast<float>(config.dropout),
                .initializers = small_normal_initializers(config.layers)}),
        output_(vocabulary_.add_output(layout, kSmallNormal)) {}

  Tensor decode(Tape& tape, const DeviceBatch& batch, const Encoded& /*encoded*/) const override {
    const Buffer angles = rotary_angles(tape, batch.positions, frequencies_);
    return stack_.forward(tape, vocabulary_.embed(tape, batch.tokens), {batch.segments, angles});
  }

  [[nodiscard]] OutputLayer output() const override { return output_; }

 private:
  Vocabulary vocabulary_;
  const Constant& frequencies_;
  Stack stack_;
  OutputLayer output_;
};

void check(const ModelConfig& config) {
  refuse_options_but(
      config, {"kv_heads", "head_size", "activation", "norm_eps", "tied", "qkv_bias", "qk_norm",
               "rope_theta", "rope_factor", "rope_low", "rope_high", "rope_context"});
  if (config.activation != MlpKind::kSwiglu) {
    throw InputError("llama needs model.activation=swiglu, as in model.hparams=llama-tiny");
  }
  if (config.head_width() % 2 != 0) {
    throw InputError("rotary positions need heads of even width, not " +
                     std::to_string(config.head_width()) +
                     "; change model.heads, model.width or model.head_size");
  }
  if (config.rope_high <= config.rope_low) {
    throw InputError("model.rope_high must be above model.rope_low");
  }
}

struct Sizes {
  std::int64_t layers;
  std::int64_t width;
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t ffn;
  std::int64_t vocab;
  std::int64_t context;
};

Preset preset(const Sizes& s, std::int64_t batch_size, double learning_rate) {
  Preset result{{"llama", s.layers, s.width, s.heads, s.kv_heads, s.ffn, s.vocab, s.context},
                batch_size,
                learning_rate};
  result.model.activation = MlpKind::kSwiglu;
  if (s.context > 2048) result.recipe["train.seq_len"] = "2048";
  return result;
}

Preset llama3(const Sizes& sizes, double rope_factor, bool tied) {
  Preset result = preset(sizes, 256, 3e-4);
  result.model.rope_theta = 500000;
  result.model.rope_factor = rope_factor;
  result.model.tied = tied;
  return result;
}

Preset qwen(const Sizes& sizes, int generation, bool tied) {
  Preset result = preset(sizes, 256, 3e-4);
  result.model.rope_theta = 1e6;
  result.model.norm_eps = 1e-6;
  result.model.tied = tied;
  result.model.qkv_bias = generation == 2;
  result.model.qk_norm = generation == 3;
  if (generation == 3) result.model.head_size = 128;
  return result;
}

}  // namespace

void register_llama(Registry<Architecture>& architectures, Registry<Preset>& presets) {
  architectures.add("llama", "a decoder with rotary positions, RMS norm, grouped keys and SwiGLU",
                    {check, build<Llama>, "llama-tiny"});

  Preset tiny = preset({4, 128, 4, 0, 336, 0, 64}, 12, 1e-3);
  tiny.recipe = tiny_muon_recipe();
  presets.add("llama-tiny", "Llama style, 0.8M parameters: minutes on a CPU", tiny);
  presets.add("llama-small", "Llama style, 11M parameters",
              preset({6, 384, 6, 0, 1024, 0, 256}, 16, 1e-3));
  Preset smollm = preset({30, 576, 9, 3, 1536, 49152, 8192}, 256, 1e-3);
  smollm.model.rope_theta = 100000;
  presets.add("smollm2-135m", "SmolLM2, 135M parameters", smollm);
  presets.add("llama3.2-1b", "Llama 3.2, 1.2B parameters",
              llama3({16, 2048, 32, 8, 8192, 128256, 131072}, 32, /*tied=*/true));
  presets.add("llama3.2-3b", "Llama 3.2, 3.2B parameters",
              llama3({28, 3072, 24, 8, 8192, 128256, 131072}, 32, /*tied=*/true));
  presets.add("llama3.1-8b", "Llama 3.1, 8.0B parameters",
              llama3({32, 4096, 32, 8, 14336, 128256, 131072}, 8, /*tied=*/false));
  presets.add("qwen2.5-0.5b", "Qwen2.5, 494M parameters",
              qwen({24, 896, 14, 2, 4864, 151936, 32768}, 2, /*tied=*/true));
  presets.add("qwen2.5-1.5b", "Qwen2.5, 1.5B parameters",
              qwen({28, 1536, 12, 2, 8960, 151936, 32768}, 2, /*tied=*/true));
  presets.add("qwen3-0.6b", "Qwen3, 596M parameters",
              qwen({28, 1024, 16, 8, 3072, 151936, 32768}, 3, /*tied=*/true));
  presets.add("qwen3-8b", "Qwen3, 8.2B parameters",
              qwen({36, 4096, 32, 8, 12288, 151936, 32768}, 3, /*tied=*/false));
}

}  // namespace troupe::compute
