#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/restore.h"
#include "checkpoint/shard.h"
#include "compute/learner.h"
#include "training/memory/plan.h"
#include "training/settings.h"

namespace troupe::training {

/// This rank's device, opened by all ranks together. Throws JobError.
std::unique_ptr<compute::Backend> open_backend(compute::Communicator& communicator,
                                               const Settings& settings);

/// What `wanted` comes to on all ranks, which call it together. Throws JobError.
DType choose_precision(compute::Communicator& communicator, const compute::DeviceInfo& device,
                       Precision wanted);

/// This rank's part of the model on its device, and the way between it and checkpoints.
/// Construction and loading are for all ranks together, and throw JobError.
class LocalModel {
 public:
  /// For inference there is no memory for master weights, gradients or the optimizer.
  enum class Purpose : std::uint8_t { kTraining, kInference };
  /// Fills the pieces of a request that has no prefix. It must not use the communicator.
  using Reader = std::function<void(checkpoint::RestoreRequest)>;

  /// Settles what `settings` leave to the machine, in the same way on all ranks.
  LocalModel(compute::Communicator& communicator, compute::Backend& backend,
             const Settings& settings, Purpose purpose = Purpose::kTraining);

  [[nodiscard]] compute::Communicator& communicator() const { return communicator_; }
  [[nodiscard]] compute::Learner& learner() const { return *learner_; }
  [[nodiscard]] const MemoryPlan& memory_plan() const { return plan_; }
  /// The rows of a global batch that each of this rank's micro-batches takes.
  [[nodiscard]] const std::vector<Range>& micro_batch_rows() const { return micro_batch_rows_; }
  /// The size of this rank's share of the weights and the optimizer.
  [[nodiscard]] std::int64_t state_bytes() const;
  /// The model, the precision and the devices, for people.
  [[nodiscard]] const std::string& summary() const { return summary_; }

  /// Takes the weights and the optimizer from a bundle.
  void load_state(FileSystem& fs, const Path& prefix, std::int64_t update_count);
  /// Takes the weights alone, and clears the optimizer.
  void load_weights(FileSystem& fs, const Path& prefix);
  void load_weights(const Reader& read);

  /// All that checkpoint::write_shard needs to know of the model. It points into the live state.
  [[nodiscard]] checkpoint::ShardRequest describe_shard() const;

 private:
  void load(const Reader& read, bool with_optimizer);

  compute::Communicator& communicator_;
  compute::Backend& backend_;
  MemoryPlan plan_;
  std::unique_ptr<compute::Learner> learner_;
  std::vector<Range> micro_batch_rows_;
  std::string summary_;
};

}  // namespace troupe::training
