// All of troupe, with a model, a preset and a problem of this program's own.
//
//     build/custom_troupe train model.hparams=shallow_tiny data.problem=sort_digits
//     build/custom_troupe generate out --prompt "3 1 4 1 5"
#include <algorithm>
#include <cstdio>

#include "compute/models/stack.h"
#include "compute/models/vocabulary.h"
#include "data/problems/problem.h"
#include "launcher/program.h"

namespace {

namespace compute = troupe::compute;
namespace data = troupe::data;

/// A decoder that attends straight to the source's embeddings. It cannot tell their order, which
/// suits a problem in which the order does not matter.
class Shallow final : public compute::Model {
 public:
  Shallow(const compute::ModelConfig& config, compute::ParameterLayout& layout)
      : vocabulary_(config, layout),
        frequencies_(layout.add_constant(compute::timing_frequencies(config.width))),
        decoder_(layout, "decoder/", config.layers, config,
                 {.attends_to_source = true,
                  .residual_dropout = static_cast<float>(config.dropout),
                  .initializers = compute::small_normal_initializers(config.layers)}),
        output_(vocabulary_.add_output(layout)) {}

  compute::Encoded encode(compute::Tape& tape,
                          const compute::DeviceSequences& source) const override {
    return {vocabulary_.embed_source(tape, source.tokens)};
  }

  compute::Tensor decode(compute::Tape& tape, const compute::DeviceBatch& batch,
                         const compute::Encoded& encoded) const override {
    const compute::Tensor x = vocabulary_.embed_target(tape, batch.tokens);
    return decoder_.forward(tape, add_timing_signal(tape, x, batch.positions, frequencies_),
                            {.segments = batch.segments,
                             .source = {encoded.front(), batch.source.segments, batch.by_source}});
  }

  [[nodiscard]] compute::OutputLayer output() const override { return output_; }

 private:
  compute::PairVocabulary vocabulary_;
  const compute::Constant& frequencies_;
  compute::Stack decoder_;
  compute::OutputLayer output_;
};

void register_model() {
  const auto check = [](const compute::ModelConfig& config) {
    compute::refuse_options_but(config, {"activation", "norm_eps", "tied"});
  };
  compute::architectures().add("shallow", "a decoder over the source's bare embeddings",
                               {.check = check,
                                .build = compute::build<Shallow>,
                                .default_preset = "shallow_tiny",
                                .has_encoder = true});

  compute::Preset preset = compute::presets().find("transformer_tiny");
  preset.model.name = "shallow";
  preset.model.width = 64;
  preset.model.dropout = 0;
  preset.recipe["train.batch_tokens"] = "512";
  preset.recipe["optimizer.warmup_steps"] = "100";
  compute::presets().add("shallow_tiny", "transformer_tiny, narrower and with no encoder", preset);
}

data::Pair draw_digits(troupe::RandomKey key) {
  data::Pair pair;
  const std::uint32_t length = 1 + key.low() % 8;
  for (std::uint32_t i = 0; i < length; ++i) {
    pair.inputs.push_back(data::kReservedIds + static_cast<std::int32_t>(key.bits(i) % 10));
  }
  pair.targets = pair.inputs;
  std::ranges::sort(pair.targets);
  pair.inputs.push_back(data::kEndOfSequence);
  pair.targets.push_back(data::kEndOfSequence);
  return pair;
}

void register_problem() {
  const auto encoders = [](const data::Tokenizer& /*tokenizer*/) {
    return data::FeatureEncoders{data::symbol_encoder(10), data::symbol_encoder(10)};
  };
  data::problems().add("sort_digits", "sorts up to eight digits",
                       {.encoders = encoders,
                        .train = {.examples = 20000, .draw = draw_digits},
                        .dev = {.examples = 500, .draw = draw_digits}});
}

}  // namespace

int main(int argc, char** argv) try {
  register_model();
  register_problem();
  return troupe::launcher::run_program(argc, argv);
} catch (const std::exception& error) {
  // A name that is already registered.
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
