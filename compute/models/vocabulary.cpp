#include "compute/models/vocabulary.h"

#include <cmath>

namespace troupe::compute {
namespace {

// Matrix products are fastest when the vocabulary is padded to a multiple of this.
constexpr std::int64_t kVocabMultiple = 64;

ParameterSpec renamed(ParameterSpec spec, const std::string& name) {
  spec.name = name;
  return spec;
}

}  // namespace

Vocabulary::Vocabulary(const ModelConfig& config, ParameterLayout& layout,
                       const Initializer& initializer)
    : group_(layout.add_group("embedding")),
      tokens_(group_.add({.name = "tokens",
                          .shape = {config.vocab, config.width},
                          .initializer = initializer,
                          .aliases = config.tied ? std::vector<std::string>{"output/weight"}
                                                 : std::vector<std::string>{},
                          .row_multiple = kVocabMultiple})) {}

OutputLayer Vocabulary::add_output(ParameterLayout& layout, const Initializer& initializer) const {
  if (!tokens_.spec.aliases.empty()) return {&group_, &tokens_};
  ParameterSpec spec = renamed(tokens_.spec, "weight");
  spec.initializer = initializer;
  ParameterGroup& group = layout.add_group("output");
  return {&group, &group.add(std::move(spec))};
}

Tensor Vocabulary::embed(Tape& tape, const Indices& ids) const {
  return tape.use(group_, [&] { return embedding(tape, {&tokens_, ids}); });
}

PairVocabulary::PairVocabulary(const ModelConfig& config, ParameterLayout& layout)
    : sources_(config, layout, {.deviation = 1 / std::sqrt(static_cast<float>(config.width))}),
      targets_(config.tied ? sources_.tokens()
                           : sources_.group().add(renamed(sources_.tokens().spec, "targets"))) {}

OutputLayer PairVocabulary::add_output(ParameterLayout& layout) const {
  return sources_.add_output(layout, targets_.spec.initializer);
}

Tensor PairVocabulary::embed_source(Tape& tape, const Indices& ids) const {
  return embed(tape, sources_.tokens(), ids);
}

Tensor PairVocabulary::embed_target(Tape& tape, const Indices& ids) const {
  return embed(tape, targets_, ids);
}

Tensor PairVocabulary::embed(Tape& tape, const Parameter& table, const Indices& ids) const {
  const RowScaling scaling{std::sqrt(static_cast<float>(table.spec.row_size())), 0};
  return tape.use(sources_.group(), [&] { return embedding(tape, {&table, ids, scaling}); });
}

}  // namespace troupe::compute
