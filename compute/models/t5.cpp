// T5 (Raffel et al., 2020): an encoder and a decoder with RMS norms and no biases. Position enters
// only through a learned bias on attention, which all blocks of a stack share.
#include <algorithm>
#include <cmath>

#include "compute/models/stack.h"
#include "compute/models/vocabulary.h"

namespace troupe::compute {
namespace {

float inverse_root(std::int64_t size) { return 1 / std::sqrt(static_cast<float>(size)); }

/// Half of the buckets are one distance each, and the rest widen evenly on a log scale. The
/// arithmetic is fp32, as the published models' is: some distances lie exactly on an edge.
RelativeBuckets buckets_of(const ModelConfig& config, bool bidirectional) {
  RelativeBuckets buckets{bidirectional,
                          static_cast<int>(config.relative_buckets / (bidirectional ? 2 : 1))};
  const int exact = buckets.count / 2;
  const auto range =
      static_cast<float>(std::log(static_cast<double>(config.relative_distance) / exact));
  for (int distance = 0, filled = 0; filled < buckets.count; ++distance) {
    int bucket = distance;
    if (distance >= exact) {
      const float place =
          std::log(static_cast<float>(distance) / static_cast<float>(exact)) / range;
      bucket = exact + static_cast<int>(place * static_cast<float>(buckets.count - exact));
    }
    while (filled <= std::min(bucket, buckets.count - 1)) buckets.starts[filled++] = distance;
  }
  return buckets;
}

BlockStyle style_of(const ModelConfig& c, bool is_decoder) {
  const auto dropout = static_cast<float>(c.dropout);
  return {.norm = NormKind::kRms,
          .causal = is_decoder,
          // The queries start smaller instead.
          .scaled_attention = false,
          .attends_to_source = is_decoder,
          .residual_dropout = dropout,
          .attention_dropout = dropout,
          .hidden_dropout = dropout,
          .initializers = {.query = {.deviation = inverse_root(c.width * c.head_width())},
                           .key_and_value = {.deviation = inverse_root(c.width)},
                           .attention_out = {.deviation = inverse_root(c.heads * c.head_width())},
                           .mlp_in = {.deviation = inverse_root(c.width)},
                           .mlp_out = {.deviation = inverse_root(c.ffn)}}};
}

class BiasedStack {
 public:
  BiasedStack(const ModelConfig& c, ParameterLayout& layout, const std::string& prefix,
              bool is_decoder)
      : buckets_(buckets_of(c, !is_decoder)),
        bias_group_(layout.add_group(prefix + "relative_bias")),
        bias_(bias_group_.add({.name = "weight",
                               .shape = {c.relative_buckets, c.heads},
                               .initializer = {.deviation = inverse_root(c.width)}})),
        stack_(layout, prefix, is_decoder ? c.decoder_depth() : c.layers, c,
               style_of(c, is_decoder)),
        last_{.dropout = static_cast<float>(c.dropout),
              .scale = is_decoder && c.scale_output ? inverse_root(c.width) : 1} {}

  Tensor forward(Tape& tape, Tensor embedded, const Segments& segments,
                 const Source& source) const {
    const Tensor bias =
        tape.use(bias_group_, [&] { return relative_bias(tape, bias_, buckets_, segments); });
    const StackContext context{.segments = segments, .attention_bias = bias, .source = source};
    return activation(tape, stack_.forward(tape, std::move(embedded), context), last_);
  }

 private:
  RelativeBuckets buckets_;
  ParameterGroup& bias_group_;
  const Parameter& bias_;
  Stack stack_;
  ActivationSpec last_;
};

class T5 final : public Model {
 public:
  T5(const ModelConfig& config, ParameterLayout& layout)
      : vocabulary_(config, layout,
                    config.tied ? output_initializer(config) : Initializer{.deviation = 1}),
        encoder_(config, layout, "encoder/", /*is_decoder=*/false),
        decoder_(config, layout, "decoder/", /*is_decoder=*/true),
        output_(vocabulary_.add_output(layout, output_initializer(config))) {}

  Encoded encode(Tape& tape, const DeviceSequences& source) const override {
    return {encoder_.forward(tape, vocabulary_.embed(tape, source.tokens), source.segments, {})};
  }

  Tensor decode(Tape& tape, const DeviceBatch& batch, const Encoded& encoded) const override {
    return decoder_.forward(tape, vocabulary_.embed(tape, batch.tokens), batch.segments,
                            {encoded.front(), batch.source.segments, batch.by_source});
  }

  [[nodiscard]] OutputLayer output() const override { return output_; }

 private:
  /// The first logits have a variance of about 1.
  static Initializer output_initializer(const ModelConfig& config) {
    return {.deviation = config.scale_output ? 1 : inverse_root(config.width)};
  }

  Vocabulary vocabulary_;
  BiasedStack encoder_;
  BiasedStack decoder_;
  OutputLayer output_;
};

void check(const ModelConfig& config) {
  refuse_options_but(config, {"decoder_layers", "head_size", "activation", "norm_eps", "tied",
                              "relative_buckets", "relative_distance", "scale_output"});
  if (config.activation != MlpKind::kRelu && config.activation != MlpKind::kGeglu) {
    throw InputError("t5 needs model.activation=relu or geglu, as in model.hparams=t5-tiny");
  }
  if (config.relative_buckets < 4 || config.relative_buckets > RelativeBuckets::kMost) {
    throw InputError("model.relative_buckets must be from 4 to " +
                     std::to_string(RelativeBuckets::kMost));
  }
  if (config.relative_distance <= config.relative_buckets / 2) {
    throw InputError("model.relative_distance must be above half of model.relative_buckets");
  }
}

Preset original(std::int64_t layers, std::int64_t width, std::int64_t heads, std::int64_t ffn) {
  return {{.name = "t5",
           .layers = layers,
           .width = width,
           .heads = heads,
           .ffn = ffn,
           .vocab = 32128,
           .context = 512,
           .dropout = 0.1,
           .activation = MlpKind::kRelu,
           .norm_eps = 1e-6,
           .scale_output = true},
          128,
          1e-3};
}

Preset gated(std::int64_t layers, std::int64_t width, std::int64_t heads, std::int64_t ffn) {
  Preset preset = original(layers, width, heads, ffn);
  preset.model.head_size = 64;
  preset.model.activation = MlpKind::kGeglu;
  preset.model.tied = false;
  preset.model.scale_output = false;
  return preset;
}

}  // namespace

void register_t5(Registry<Architecture>& architectures, Registry<Preset>& presets) {
  architectures.add("t5", "an encoder and a decoder with a relative position bias",
                    {check, build<T5>, "t5-tiny", /*has_encoder=*/true});

  Preset tiny = original(2, 128, 4, 512);
  tiny.model.vocab = 0;
  tiny.batch_size = 8;
  presets.add("t5-tiny", "T5 style, 1M parameters: minutes on a CPU", tiny);
  presets.add("t5-small", "T5, 61M parameters", original(6, 512, 8, 2048));
  presets.add("t5-base", "T5, 223M parameters", original(12, 768, 12, 3072));
  presets.add("t5-large", "T5, 738M parameters", original(24, 1024, 16, 4096));
  presets.add("t5-v1.1-small", "T5 1.1 and Flan-T5, 77M parameters", gated(8, 512, 6, 1024));
  presets.add("t5-v1.1-base", "T5 1.1 and Flan-T5, 248M parameters", gated(12, 768, 12, 2048));
  presets.add("t5-v1.1-large", "T5 1.1 and Flan-T5, 783M parameters", gated(24, 1024, 16, 2816));
  presets.add("t5-v1.1-xl", "T5 1.1 and Flan-T5, 2.8B parameters", gated(24, 2048, 32, 5120));
  presets.add("t5-v1.1-xxl", "T5 1.1 and Flan-T5, 11B parameters", gated(24, 4096, 64, 10240));
}

}  // namespace troupe::compute
