#include "data/problems/built_in.h"

namespace troupe::data {

void register_text_to_text(Registry<Problem>& registry) {
  const auto encoders = [](const Tokenizer& tokenizer) {
    const auto both = text_encoder(tokenizer);
    return FeatureEncoders{both, both};
  };
  registry.add("text_to_text", "your own pairs from data.train, in the tokens of data.tokenizer",
               {.encoders = encoders, .train = {.shards = 10}});
}

}  // namespace troupe::data
