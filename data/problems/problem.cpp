#include "data/problems/problem.h"

#include "data/problems/built_in.h"

namespace troupe::data {

Registry<Problem>& problems() {
  static Registry<Problem> all = [] {
    Registry<Problem> registry("problem");
    register_algorithmic(registry);
    register_text_to_text(registry);
    return registry;
  }();
  return all;
}

FeatureEncoders feature_encoders(const std::string& problem, const Tokenizer& tokenizer) {
  return problems().find(problem.empty() ? "text_to_text" : problem).encoders(tokenizer);
}

}  // namespace troupe::data
