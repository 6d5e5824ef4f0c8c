#pragma once

#include <vector>

#include "compute/optim/adafactor_args.h"
#include "compute/optim/optimizer.h"

namespace troupe::compute {

/// Adafactor (Shazeer and Stern, 2018) as T5 is fine-tuned with it: a given learning rate, no
/// momentum, a decay of 1 - t^-0.8, and updates clipped to a root mean square of 1. Each logical
/// matrix of a fused weight is factored and clipped on its own.
///
/// A matrix has the slots "v_row" [rows] and "v_column" [logical matrices, columns], and a vector
/// has "v". A logical matrix's column moments belong to the rank that owns its first row.
class Adafactor final : public Optimizer {
 public:
  /// Of `settings`, it uses only the weight decay and the clip.
  Adafactor(Backend& backend, const ParameterLayout& layout, WeightStore& store,
            const AdamWSettings& settings);

  [[nodiscard]] std::vector<SlotSpec> slots(const ParameterSpec& parameter) const override;

 private:
  /// Places in the two arrays that the ranks add up.
  struct Totals {
    double* moments;
    double* update_squares;
  };

  /// Zeros, which live as long as the optimizer.
  template <class T>
  T* allocate(std::int64_t count);
  /// Moves `next` past the parameter, whether or not this rank owns any of it.
  void add_blocks(const Parameter& parameter, Totals& next);
  [[nodiscard]] std::string_view op_name(const ParameterSpec& parameter) const override;
  void apply(UpdatePlan* plan) override;

  std::vector<DeviceMemory> memory_;
  double* moment_totals_ = nullptr;
  std::int64_t moment_total_count_ = 0;
  /// One for each logical matrix or vector.
  double* update_squares_ = nullptr;
  std::int64_t part_count_ = 0;
  /// This rank's rows of each of those.
  std::vector<AdafactorArgs> blocks_;
};

/// Runs a stage's kernel, and adds this rank's part to `row_total` or `update_squares` if the stage
/// has one.
void run_stage(Backend& backend, AdafactorArgs args, AdafactorStage stage, UpdatePlan* plan);

}  // namespace troupe::compute
