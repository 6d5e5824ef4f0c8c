// The order in which a run meets its data. Changing it changes every run.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "data/batch_source.h"
#include "data/groups.h"
#include "data/sequences.h"

namespace troupe::data {

/// One part of a mixture, or all of the data.
struct Ingredient {
  std::unique_ptr<Sequences> sequences;
  std::unique_ptr<Groups> groups;
  double weight = 1;
};

// In both, a group is a row or, if `batch_tokens` is not 0, a whole batch of that many rows. An
// example id is a sequence's index, counted on from one ingredient to the next.

/// Endless. The ingredients, none of them empty, take turns as evenly as their weights allow, and
/// each goes through its own epochs: every one another seeded permutation of its groups.
std::unique_ptr<BatchSource> shuffled(std::vector<Ingredient> ingredients,
                                      std::int64_t batch_tokens, std::uint64_t seed);

/// Each group once, in order. Those of several ingredients are mixed, so that a pass which is cut
/// short is a fair sample.
std::unique_ptr<BatchSource> in_order(std::vector<Ingredient> ingredients,
                                      std::int64_t batch_tokens);

}  // namespace troupe::data
