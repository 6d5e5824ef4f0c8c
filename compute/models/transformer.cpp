// The Transformer (Vaswani et al., 2017) in Tensor2Tensor's form, with the norm before each
// sublayer.
#include <algorithm>

#include "compute/models/stack.h"
#include "compute/models/vocabulary.h"

namespace troupe::compute {
namespace {

BlockStyle style_of(const ModelConfig& c, bool is_decoder) {
  const auto dropout = static_cast<float>(c.dropout);
  // transformer_big raises only the dropout between sublayers.
  const float inner_dropout = std::min(dropout, 0.1F);
  const Initializer attention = glorot(c.width, c.heads * c.head_width());
  const Initializer mlp = glorot(c.width, c.ffn);
  return {.mlp_has_bias = true,
          .causal = is_decoder,
          .attends_to_source = is_decoder,
          .residual_dropout = dropout,
          .attention_dropout = inner_dropout,
          .hidden_dropout = inner_dropout,
          .initializers = {attention, attention, attention, mlp, mlp}};
}

class Transformer final : public Model {
 public:
  Transformer(const ModelConfig& c, ParameterLayout& layout)
      : vocabulary_(c, layout),
        frequencies_(layout.add_constant(timing_frequencies(c.width))),
        space_group_(layout.add_group("encoder/target_space")),
        // A run has one problem, so this is the one row that it uses of a table of 32.
        target_space_(space_group_.add(
            {.name = "weight", .shape = {c.width}, .initializer = glorot(32, c.width)})),
        encoder_(layout, "encoder/", c.layers, c, style_of(c, /*is_decoder=*/false)),
        decoder_(layout, "decoder/", c.decoder_depth(), c, style_of(c, /*is_decoder=*/true)),
        output_(vocabulary_.add_output(layout)) {}

  Encoded encode(Tape& tape, const DeviceSequences& source) const override {
    Tensor x = vocabulary_.embed_source(tape, source.tokens);
    x = tape.use(space_group_, [&] {
      return add_timing_signal(tape, x, source.positions, frequencies_, &target_space_);
    });
    return {encoder_.forward(tape, std::move(x), {source.segments})};
  }

  Tensor decode(Tape& tape, const DeviceBatch& batch, const Encoded& encoded) const override {
    Tensor x = vocabulary_.embed_target(tape, batch.tokens);
    x = add_timing_signal(tape, x, batch.positions, frequencies_);
    return decoder_.forward(tape, std::move(x),
                            {.segments = batch.segments,
                             .source = {encoded.front(), batch.source.segments, batch.by_source}});
  }

  [[nodiscard]] OutputLayer output() const override { return output_; }

 private:
  PairVocabulary vocabulary_;
  const Constant& frequencies_;
  ParameterGroup& space_group_;
  const Parameter& target_space_;
  Stack encoder_;
  Stack decoder_;
  OutputLayer output_;
};

void check(const ModelConfig& config) {
  refuse_options_but(config,
                     {"kv_heads", "decoder_layers", "head_size", "activation", "norm_eps", "tied"});
  if (config.width < 2) throw InputError("the timing signal needs a model.width of at least 2");
}

Preset sized(Preset preset, std::int64_t layers, std::int64_t width, std::int64_t heads,
             double peak_rate) {
  preset.model.layers = layers;
  preset.model.width = width;
  preset.model.heads = heads;
  preset.learning_rate = peak_rate;
  return preset;
}

}  // namespace

void register_transformer(Registry<Architecture>& architectures, Registry<Preset>& presets) {
  architectures.add("transformer", "Tensor2Tensor's encoder and decoder, with a timing signal",
                    {check, build<Transformer>, "transformer_tiny", /*has_encoder=*/true});

  // Each rate is the peak of Tensor2Tensor's schedule: 2 / sqrt(width * warm-up steps).
  const Preset base{{.name = "transformer",
                     .layers = 6,
                     .width = 512,
                     .heads = 8,
                     .context = 4096,
                     .dropout = 0.1,
                     .label_smoothing = 0.1,
                     .activation = MlpKind::kRelu,
                     .norm_eps = 1e-6},
                    16,
                    9.882e-4,
                    {{"train.batch_tokens", "4096"},
                     {"train.seq_len", "256"},
                     {"optimizer.schedule", "noam"},
                     {"optimizer.warmup_steps", "8000"},
                     {"optimizer.beta2", "0.98"},
                     {"optimizer.eps", "1e-9"},
                     {"optimizer.weight_decay", "0"},
                     {"optimizer.clip", "0"}}};
  presets.add("transformer_base", "Transformer, 44M parameters and its vocabulary", base);
  presets.add("transformer_tiny", "Transformer, 0.9M parameters: minutes on a CPU",
              sized(base, 2, 128, 4, 1.976e-3));
  Preset big = sized(base, 6, 1024, 16, 6.988e-4);
  big.model.dropout = 0.3;
  presets.add("transformer_big", "Transformer, 176M parameters and its vocabulary", big);
}

}  // namespace troupe::compute
