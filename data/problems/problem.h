// Problems: named tasks that supply their own examples. To add one, write a function that
// registers it and call that in problem.cpp, or from a program's `main` before it runs troupe.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core/random.h"
#include "core/registry.h"
#include "data/problems/encoders.h"

namespace troupe::data {

/// What the encoder reads, and what the decoder should say. An id of kPadding counts for nothing.
struct Pair {
  TokenIds inputs;
  TokenIds targets;

  bool operator==(const Pair&) const = default;
};

struct ProblemSplit {
  std::int64_t examples = 0;
  int shards = 1;
  /// Makes an example, with its ids as they are stored, from random numbers of its own.
  std::function<Pair(RandomKey)> draw;
};

/// To derive one from another, copy it and change the copy.
struct Problem {
  /// The tokenizer is `data.tokenizer`.
  std::function<FeatureEncoders(const Tokenizer&)> encoders;
  /// Without `draw`, the examples are the user's own pairs.
  ProblemSplit train;
  ProblemSplit dev;
  /// Leaves out any draw whose inputs are those of a training example or of an earlier draw, so it
  /// may come out smaller.
  ProblemSplit test;

  [[nodiscard]] bool takes_pairs() const { return !train.draw; }
};

Registry<Problem>& problems();

/// For a model with an encoder and the run's `data.problem`, which may be empty.
FeatureEncoders feature_encoders(const std::string& problem, const Tokenizer& tokenizer);

}  // namespace troupe::data
