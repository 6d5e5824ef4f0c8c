#pragma once

#include <span>
#include <vector>

#include "compute/optim/adamw.h"
#include "compute/optim/muon_args.h"
#include "compute/optim/muon_jobs.h"
#include "compute/optim/newton_schulz.h"

namespace troupe::compute {

/// Muon (Jordan et al., 2024) for the hidden matrices, and AdamW for all else. Each logical matrix
/// moves against its orthogonalized Nesterov momentum, scaled as by Liu et al. (2025), so that one
/// learning rate and one weight decay serve both rules. A hidden matrix has the slot "momentum".
///
/// Momentum and weights stay with the rows' owners. They send their rows of the direction to one
/// worker for each matrix, and get them back orthogonalized. The worker sees the whole matrix, so
/// the result does not depend on who owns what.
class Muon final : public AdamW {
 public:
  Muon(Backend& backend, const ParameterLayout& layout, WeightStore& store,
       const LearnerOptions& options);

  [[nodiscard]] std::vector<SlotSpec> slots(const ParameterSpec& parameter) const override;

 private:
  /// This rank's rows of a logical matrix. Their direction has a place only if it travels.
  struct Block {
    MuonDirection direction;
    MuonMove move;
  };

  /// A matrix that this rank orthogonalizes. It is either gathered, or all in `block`.
  struct Task {
    Matrix gathered;
    Block block;
  };

  struct Tasks {
    std::vector<Task> large;
    /// Those for Backend::in_strands.
    std::vector<Task> small;
  };

  [[nodiscard]] std::string_view op_name(const ParameterSpec& parameter) const override;
  void apply(UpdatePlan* plan) override;

  void allocate_momentum();
  void allocate_scratch(std::span<const MuonJob> jobs, int iterations);
  [[nodiscard]] bool is_small(const MuonJob& job) const;
  [[nodiscard]] Block block_of(const MuonJob& job, Range rows, const Matrix& direction) const;
  /// `staged` is this rank's place for what it holds of the direction.
  void add_travelling(const MuonJob& job, const Matrix& staged);
  void add_task(Tasks& tasks, const MuonJob& job, const Task& task) const;
  void run(const Tasks& tasks, UpdatePlan* plan);
  static void run(Backend& backend, const NewtonSchulz& scratch, Task task, UpdatePlan* plan);

  MuonSettings muon_;
  DType precision_;
  std::vector<DeviceMemory> memory_;
  /// For the large matrices, and then for each strand that can have a small one.
  std::vector<NewtonSchulz> scratch_;
  Tasks local_;
  Tasks gathered_;
  std::vector<Block> travelling_;
  std::vector<Transfer> to_workers_;
  std::vector<Transfer> to_owners_;
  /// Over all ranks.
  bool has_transfers_ = false;
};

}  // namespace troupe::compute
