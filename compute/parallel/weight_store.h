#pragma once

#include <optional>
#include <vector>

#include "compute/arena.h"
#include "compute/parallel/sharding.h"
#include "compute/parameter_group.h"

namespace troupe::compute {

/// Holds a rank's weights and gradients, and moves them between ranks as the tape needs them.
/// All ranks make the same calls in the same order.
class WeightStore {
 public:
  WeightStore(Backend& backend, Arena& arena, const ParameterLayout& layout, DType precision,
              Sharding sharding);

  // ---- For the tape

  /// Starts a micro-batch of training.
  void begin_gradients(bool first_of_step, bool last_of_step);
  /// With padding rows; a vector is one row. Valid until its group is released.
  Matrix weights(const Parameter& parameter);
  void release(const ParameterGroup& group);
  /// The caller must write all of it.
  GradientSum gradient(const Parameter& parameter);
  /// The micro-batch adds nothing more to this group's gradient. Tells whether to `reduce` it now.
  [[nodiscard]] bool complete_gradient(const ParameterGroup& group);
  /// Notes whether this rank's own gradient is finite, and starts the reduction.
  void reduce(const ParameterGroup& group);
  /// Waits for the reductions so far. After the last micro-batch's, `gradient_share` holds the sum
  /// over all ranks.
  void end_gradients();

  /// Of the groups whose own gradient was noted as not finite in this step, the last in the layout.
  /// Null if there is none. A lone rank takes no notes. Waits for the device.
  [[nodiscard]] const ParameterGroup* last_non_finite_group() const;

  // ---- For the optimizer: this rank's share of a group, as one row, which may be empty

  [[nodiscard]] Matrix master_share(const ParameterGroup& group) const;
  [[nodiscard]] Matrix gradient_share(const ParameterGroup& group) const;
  /// Where a changed master share must be stored rounded, if anywhere.
  [[nodiscard]] Matrix rounded_share(const ParameterGroup& group) const;
  /// This rank's rows of `parameter`, within fp32 values laid out like its group's share. Absent if
  /// it owns none.
  [[nodiscard]] Matrix owned_part(const Parameter& parameter, void* share) const;
  /// Starts sending a changed share to the other ranks. Wait for the collectives before using it.
  void publish(const ParameterGroup& group);

 private:
  struct Held {
    Range share;
    Matrix master;
    Matrix gradient_share;
    /// The whole group's. Under full sharding they are there only while in use.
    Buffer weights;
    Buffer gradients;
    /// Per parameter: whether `gradients` holds a value to add to.
    std::vector<bool> written;
  };

  Buffer keep(DType dtype, std::int64_t size);
  void collect_reduced();

  Backend& backend_;
  Arena& arena_;
  const ParameterLayout& layout_;
  DType precision_;
  bool fully_sharded_;
  std::vector<DeviceMemory> memory_;
  std::vector<Held> held_;
  /// Per group, a double: the sum of the squares of all that this rank gave to the step's
  /// reductions.
  DeviceMemory own_squares_;
  bool first_of_step_ = true;
  bool last_of_step_ = true;
  /// Under full sharding, the group whose reduction is under way.
  std::optional<std::size_t> reducing_;
};

}  // namespace troupe::compute
