#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "compute/learner.h"
#include "compute/parallel/weight_store.h"
#include "compute/watch.h"

namespace troupe::compute {

/// Turns a step's gradient into new weights. Each rank updates the rows that it owns, and each
/// number of the optimizer's state has exactly one owner. The state starts at zero.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  /// What it keeps for a parameter, over all ranks.
  [[nodiscard]] virtual std::vector<SlotSpec> slots(const ParameterSpec& parameter) const = 0;
  /// This rank's share of those slots. No piece is empty.
  [[nodiscard]] const std::vector<StatePiece>& state() const { return state_; }

  /// Completes `totals`, sums them over the ranks, and applies the update that they call for to
  /// this rank's share. Both arguments are in device memory, and the host reads nothing meanwhile.
  void update(StepTotals* totals, UpdatePlan* plan);

  /// Shows the last update as two ops for each parameter, on this rank's rows: the sum of the
  /// gradient's squares, which it takes again into `scratch`, and then the update itself.
  void show_update(const Watcher& watcher, UpdatePlan* plan, double* scratch) const;

 protected:
  Optimizer(Backend& backend, const ParameterLayout& layout, WeightStore& store,
            const AdamWSettings& settings)
      : backend_(backend), layout_(layout), store_(store), settings_(settings) {}

  /// What a watcher sees a parameter's update as.
  [[nodiscard]] virtual std::string_view op_name(const ParameterSpec& parameter) const = 0;
  /// Changes this rank's share of each group as `plan` says, and its rounded share if it has one.
  virtual void apply(UpdatePlan* plan) = 0;

  /// Rows that this rank owns, within one of the store's shares. Absent if the share is.
  [[nodiscard]] Matrix rows_in(const Matrix& share, const Parameter& parameter, Range rows) const;

  Backend& backend_;
  const ParameterLayout& layout_;
  WeightStore& store_;
  AdamWSettings settings_;
  std::vector<StatePiece> state_;
};

std::unique_ptr<Optimizer> make_optimizer(const LearnerOptions& options, Backend& backend,
                                          const ParameterLayout& layout, WeightStore& store);

/// The rows of each logical matrix, or of each logical vector.
std::vector<Range> logical_parts(const ParameterSpec& spec);

inline Range overlap(Range a, Range b) {
  return {std::max(a.begin, b.begin), std::min(a.end, b.end)};
}

/// This rank's rows of each parameter, in buffers that are laid out like the groups' master shares
/// and start at `share_of(group)`.
std::vector<StatePiece> owned_pieces(const ParameterLayout& layout, const WeightStore& store,
                                     int rank, std::string_view slot,
                                     const std::function<void*(const ParameterGroup&)>& share_of);

}  // namespace troupe::compute
