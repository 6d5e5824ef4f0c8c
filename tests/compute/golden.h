// PyTorch's results for a small GPT-2 of odd sizes, and a way to train that model here.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>
#include <vector>

#include "compute/learner.h"

namespace troupe::compute::testing {

/// By parameter name, followed by "#" and the slot for optimizer state.
using Tensors = std::map<std::string, std::vector<float>>;

struct Trace {
  std::vector<double> losses;
  std::vector<double> gradient_norms;
  /// Of the first step's mean loss.
  Tensors gradients;
  Tensors final_state;
};

struct Golden {
  LearnerOptions options;
  double learning_rate = 0;
  /// Per step and sequence.
  std::vector<std::vector<std::vector<std::int32_t>>> tokens;
  std::vector<std::vector<std::vector<std::int32_t>>> targets;
  Tensors weights;
  Trace trace;
};

/// Made by tests/reference/make_golden.py.
const Golden& golden();

/// One model's results on `family_batch`, from tests/reference/make_model_goldens.py.
struct Family {
  std::string name;
  ModelConfig model;
  Tensors weights;
  /// Both of the mean loss.
  double loss = 0;
  Tensors gradients;
};

const std::vector<Family>& families();

inline constexpr std::int64_t kFamilyExamples = 4;
/// Some of the examples, which differ in length. Each gets `padding` more targets of weight 0.
Batch family_batch(const ModelConfig& model, Range examples, int padding = 0);

/// Some sequences of a step, counted from 1.
Batch golden_batch(std::int64_t step, Range sequences);

/// Sets the pieces that `values` names, and zeroes the rest.
void write_state(Backend& backend, Learner& learner, const Tensors& values, std::int64_t updates);
/// Stores the pieces in their places in `values`.
void read_pieces(Backend& backend, std::span<const StatePiece> pieces, Tensors& values);

/// The last step's gradient of the mean loss, in this rank's rows.
Tensors mean_gradients(Backend& backend, const Learner& learner, const StepResult& step);

/// Trains on this rank's sequences of the golden batches. The tensors hold only its own rows.
Trace train(Backend& backend, Learner& learner, Range steps, std::int64_t micro_batch_size = 3);

/// Whether each of the `expected` tensors is matched to within `tolerance` of its norm.
::testing::AssertionResult agree(const Tensors& got, const Tensors& expected, double tolerance);
::testing::AssertionResult agree(const Trace& got, const Trace& expected, double tolerance);

}  // namespace troupe::compute::testing
