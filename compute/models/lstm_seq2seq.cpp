// Sequence to sequence with LSTMs (Sutskever et al., 2014): stacked layers read the source
// backwards, and the decoder's layers start from their last state.
#include "compute/models/vocabulary.h"

namespace troupe::compute {
namespace {

struct Layer {
  Layer(ParameterGroup& its_group, std::int64_t width) : group(its_group), lstm(its_group, width) {}

  const ParameterGroup& group;
  Lstm lstm;
};

std::vector<Layer> make_layers(const ModelConfig& config, ParameterLayout& layout,
                               const std::string& prefix) {
  std::vector<Layer> layers;
  layers.reserve(config.layers);
  for (std::int64_t i = 0; i < config.layers; ++i) {
    layers.emplace_back(layout.add_group(prefix + "layers/" + std::to_string(i)), config.width);
  }
  return layers;
}

class LstmSeq2Seq final : public Model {
 public:
  LstmSeq2Seq(const ModelConfig& config, ParameterLayout& layout)
      : dropout_{.dropout = static_cast<float>(config.dropout)},
        vocabulary_(config, layout),
        encoder_(make_layers(config, layout, "encoder/")),
        decoder_(make_layers(config, layout, "decoder/")),
        output_(vocabulary_.add_output(layout)) {}

  /// The hidden state and the cell of each layer in turn.
  Encoded encode(Tape& tape, const DeviceSequences& source) const override {
    Encoded states;
    Tensor x = vocabulary_.embed_source(tape, source.tokens);
    for (const Layer& layer : encoder_) {
      const LstmResult result = tape.use(layer.group, [&] {
        return encode_by_lstm(tape, activation(tape, x, dropout_), layer.lstm, source.segments);
      });
      x = result.out;
      states.insert(states.end(), {result.last.hidden, result.last.cell});
    }
    return states;
  }

  Tensor decode(Tape& tape, const DeviceBatch& batch, const Encoded& encoded) const override {
    Tensor x = vocabulary_.embed_target(tape, batch.tokens);
    for (std::size_t i = 0; i < decoder_.size(); ++i) {
      x = tape.use(decoder_[i].group, [&] {
        return decode_by_lstm(tape, activation(tape, x, dropout_), decoder_[i].lstm, batch.segments,
                              {encoded[2 * i], encoded[2 * i + 1]});
      });
    }
    return x;
  }

  [[nodiscard]] OutputLayer output() const override { return output_; }

 private:
  ActivationSpec dropout_;
  PairVocabulary vocabulary_;
  std::vector<Layer> encoder_;
  std::vector<Layer> decoder_;
  OutputLayer output_;
};

void check(const ModelConfig& config) {
  refuse_options_but(config, {"tied"});
  if (config.heads != 1) throw InputError("lstm_seq2seq has no attention; leave model.heads out");
}

}  // namespace

void register_lstm_seq2seq(Registry<Architecture>& architectures, Registry<Preset>& presets) {
  architectures.add("lstm_seq2seq", "an encoder and a decoder of stacked LSTMs, without attention",
                    {check, build<LstmSeq2Seq>, "lstm_seq2seq", /*has_encoder=*/true});
  presets.add("lstm_seq2seq", "two LSTM layers on each side, 0.5M parameters",
              {{.name = "lstm_seq2seq",
                .layers = 2,
                .width = 128,
                .heads = 1,
                .context = 4096,
                .dropout = 0.2,
                .label_smoothing = 0.1,
                .tied = false},
               16,
               2e-4,
               {{"train.batch_tokens", "1024"},
                {"train.seq_len", "1024"},
                {"optimizer.schedule", "constant"},
                {"optimizer.warmup_steps", "100"},
                {"optimizer.beta1", "0.85"},
                {"optimizer.beta2", "0.997"},
                {"optimizer.eps", "1e-6"},
                {"optimizer.weight_decay", "0"},
                {"optimizer.clip", "2"}}});
}

}  // namespace troupe::compute
