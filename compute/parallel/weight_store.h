#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compute/arena.h"
#include "compute/parallel/sharding.h"
#include "compute/parameter_group.h"

namespace troupe::compute {

/// The groups whose weights a pass gathers under full sharding, by index and in order.
using GatherOrder = std::vector<std::size_t>;

/// Holds a rank's weights and gradients, and moves them between ranks as the tape needs them.
/// All ranks make the same calls in the same order.
class WeightStore {
 public:
  /// Without `trains` there are no gradients, `gradient_share` is absent, and the master weights
  /// have the type `precision`.
  WeightStore(Backend& backend, Arena& arena, const ParameterLayout& layout, DType precision,
              Sharding sharding, bool trains = true);
  ~WeightStore();
  WeightStore(const WeightStore&) = delete;
  WeightStore& operator=(const WeightStore&) = delete;

  /// What the pass under way has gathered so far.
  [[nodiscard]] const GatherOrder& gathered() const { return gathered_; }
  /// Lets passes without and with gradients gather each block while the one before it runs. A pass
  /// that departs from its order is only slower.
  void expect(GatherOrder forward, GatherOrder training);

  // ---- For the tape

  /// Starts a micro-batch of training. A step's first also starts to send each rank's share of the
  /// weights to the others, so that forward runs while later blocks arrive.
  void begin_gradients(bool first_of_step, bool last_of_step);
  void begin_pass(bool with_gradients);
  /// With padding rows; a vector is one row. Valid until its group is released.
  Matrix weights(const Parameter& parameter);
  void release(const ParameterGroup& group);
  /// The caller must write all of it.
  GradientSum gradient(const Parameter& parameter);
  /// The micro-batch adds nothing more to this group's gradient. Tells whether to `reduce` it now.
  [[nodiscard]] bool complete_gradient(const ParameterGroup& group);
  /// Starts the reduction, and notes whether this rank's own gradient is finite.
  void reduce(const ParameterGroup& group);
  /// Waits for the reductions so far. After the last micro-batch's, `gradient_share` holds the sum
  /// over all ranks.
  void end_gradients();

  /// Of the groups whose own gradient was noted as not finite in this step, the last in the layout.
  /// Null if there is none. A lone rank takes no notes. Call it after the update's all-reduce.
  /// Waits for the device.
  [[nodiscard]] const ParameterGroup* last_non_finite_group() const;

  /// For measuring what those notes cost. Call it between steps.
  void note_own_finiteness(bool wanted) { takes_notes_ = wanted; }

  // ---- For the optimizer: this rank's share of a group, as one row, which may be empty

  [[nodiscard]] Matrix master_share(const ParameterGroup& group) const;
  [[nodiscard]] Matrix gradient_share(const ParameterGroup& group) const;
  /// Where a changed master share must be stored rounded, if anywhere.
  [[nodiscard]] Matrix rounded_share(const ParameterGroup& group) const;
  /// This rank's rows of `parameter`, within fp32 values laid out like its group's share. Absent if
  /// it owns none.
  [[nodiscard]] Matrix owned_part(const Parameter& parameter, void* share) const;
  /// The same within the master weights, whatever their type.
  [[nodiscard]] Matrix owned_master(const Parameter& parameter) const;
  /// What the gradients take between steps.
  [[nodiscard]] std::int64_t gradient_bytes() const;
  /// Starts sending a changed share to the other ranks. Wait for the collectives before using it.
  void publish(const ParameterGroup& group);
  /// Call it after an update, outside repeatable work. The shares need no `publish`: the next step
  /// sends them, or `refresh` does.
  void note_update() { stale_ = true; }
  /// Gives all ranks the last update's weights, if they lack them. Call it before repeatable work
  /// that makes a pass without gradients.
  void refresh();

 private:
  struct Held {
    Range share;
    Matrix master;
    Matrix gradient_share;
    /// The whole group's. Under full sharding they are there only while in use.
    Buffer weights;
    Buffer gradients;
    /// Whether the other ranks' shares of `weights` have yet to be waited for.
    bool arriving = false;
    /// Per parameter: whether `gradients` holds a value to add to.
    std::vector<bool> written;
  };

  struct Gather {
    std::size_t group = 0;
    Buffer weights;
  };

  [[nodiscard]] Matrix rows_within(const Parameter& parameter, const Matrix& share) const;
  Buffer keep(DType dtype, std::int64_t size);
  void acquire(std::size_t group);
  void start_gather(std::size_t group);
  void gather_ahead();
  void drop_gathers();
  void collect_reduced();

  Backend& backend_;
  Arena& arena_;
  const ParameterLayout& layout_;
  DType precision_;
  bool fully_sharded_;
  std::vector<DeviceMemory> memory_;
  std::vector<Held> held_;
  /// Per group, a double that is finite if the squares of all that this rank gave to the step's
  /// reductions were.
  DeviceMemory own_squares_;
  /// Whether the collectives keep those notes, which spares a pass over the gradients.
  bool collectives_check_ = false;
  bool takes_notes_ = true;
  bool stale_ = false;
  bool first_of_step_ = true;
  bool last_of_step_ = true;
  /// Under full sharding, the group whose reduction is under way.
  std::optional<std::size_t> reducing_;

  /// In elements.
  std::int64_t smallest_block_ = 0;
  GatherOrder forward_order_;
  GatherOrder training_order_;
  /// What this pass is expected to gather after `ahead_`.
  std::span<const std::size_t> expected_;
  /// Started and not yet used, oldest first.
  std::vector<Gather> ahead_;
  GatherOrder gathered_;
};

}  // namespace troupe::compute
