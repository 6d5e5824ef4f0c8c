// Reverse-mode differentiation over coarse ops. An op runs its kernel and records its backward.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "compute/arena.h"
#include "compute/digest.h"
#include "compute/parallel/weight_store.h"
#include "compute/watch.h"

namespace troupe::compute {

struct Gradient {
  Buffer values;
  /// Empty, or what the tensor's `gradient_needs` name.
  Digest digest;
};

/// Where the gradients of a tensor's users add up. Null when none is wanted.
using GradientSlot = std::shared_ptr<Gradient>;

/// An op's result. Its parts are held apart, so that a backward function that needs only the
/// slot does not keep the values alive.
struct Tensor {
  Buffer values;
  GradientSlot gradient;
  /// Empty, or what a linear layer needs of the values.
  Digest digest;
  /// What the op that made this will need of its gradient.
  Needs gradient_needs;
};

/// The stream between sublayers. `update` is the previous sublayer's output, not yet added to
/// `sum`: deferring the addition lets it share one pass over memory with the next norm.
struct Residual {
  /// Absent before the first block.
  Tensor sum;
  Tensor update;
};

class DecoderMemory;

struct TapeMode {
  /// Off, nothing is recorded and nothing is kept.
  bool gradients = false;
  /// Null turns dropout off.
  const DropoutSeed* dropout_seed = nullptr;
  /// Blocks keep only their inputs, and run again in backward.
  bool recompute = false;
  /// For a watcher.
  std::int64_t micro_batch = 0;
  /// Set while generating, when a pass holds only each sequence's newest tokens.
  DecoderMemory* memory = nullptr;
  /// Linear layers multiply in the device's 8-bit format.
  bool eight_bit = false;
};

/// As in WatchedOp.
struct OpName {
  std::string_view op;
  std::string_view layer;
};

class Tape {
 public:
  Tape(Backend& backend, Arena& arena, WeightStore& store)
      : backend_(backend), arena_(arena), store_(store) {}

  /// Starts a forward pass.
  void begin(const TapeMode& mode);
  /// For the ops from here on: an encoder and its decoder count their tokens apart.
  void set_dropout_seed(const DropoutSeed* seed) { mode_.dropout_seed = seed; }
  /// Runs what was recorded, newest first, freeing each op's tensors as it goes.
  void backward() { unwind_to(0); }

  void set_watcher(Watcher watcher) { watcher_ = std::move(watcher); }
  [[nodiscard]] const Watcher& watcher() const { return watcher_; }
  [[nodiscard]] bool is_watched() const { return static_cast<bool>(watcher_); }

  // ---- For models

  /// Returns `body()`, whose ops may use the parameters of `group`. The weights are released after
  /// it, and the gradient is reduced once backward has passed the group's earliest use.
  template <class Body>
  auto use(const ParameterGroup& group, Body&& body) {
    const ParameterGroup* outer = enter(group);
    auto result = std::forward<Body>(body)();
    leave(group, outer);
    return result;
  }

  /// Like `use`, for `body(in)`, which may be copied and called again in backward. It may read
  /// other tensors too, and must then hold copies of them: their owners are gone by that time.
  template <class Body>
  Residual block(const ParameterGroup& group, const Residual& in, const Body& body) {
    return use(group, [&] {
      if (!mode_.gradients || !mode_.recompute) return body(in);
      const std::uint32_t first_site = next_site_;
      const std::size_t used_before = used_.size();
      mode_.gradients = false;
      Residual out = body(in);
      mode_.gradients = true;
      out.sum.gradient = new_slot();
      out.update.gradient = new_slot();
      record_reductions(used_before);
      record([this, in, body, first_site, seed = mode_.dropout_seed, d_sum = out.sum.gradient,
              d_update = out.update.gradient] {
        const std::size_t depth = entries_.size();
        next_site_ = first_site;
        mode_.dropout_seed = seed;
        pass_on(body(in), d_sum, d_update);
        unwind_to(depth);
      });
      return out;
    });
  }

  // ---- For ops

  Backend& backend() { return backend_; }
  Arena& arena() { return arena_; }
  [[nodiscard]] bool wants_gradients() const { return mode_.gradients; }
  [[nodiscard]] DecoderMemory* memory() const { return mode_.memory; }
  /// Whether the products of a linear layer, with `x` as its input or its output, may be in 8 bits.
  [[nodiscard]] bool quantizes(const Matrix& x) const {
    return mode_.eight_bit && std::max(x.rows, x.cols) <= Quantized::kMostDepth;
  }

  Matrix weights(const Parameter& parameter) { return store_.weights(parameter); }
  GradientSum gradient(const Parameter& parameter) { return store_.gradient(parameter); }

  /// The next dropout site of this pass; inactive if the mode has no dropout.
  Dropout dropout(float rate);

  Tensor result(Buffer values) { return {std::move(values), new_slot()}; }

  template <class Function>
  void record(Function&& backward) {
    if (!mode_.gradients) return;
    entries_.push_back(
        arena_.make_shared<EntryOf<std::decay_t<Function>>>(std::forward<Function>(backward)));
  }

  void add_gradient(const GradientSlot& slot, Buffer gradient, Digest digest = {});
  /// Empties the slot. The result is absent if no user of the tensor reached the loss.
  static Buffer take_gradient(const GradientSlot& slot) { return std::exchange(*slot, {}).values; }

  /// Every op calls this after its kernels, in both passes. It also lets collectives advance.
  void report(const OpName& name, Pass pass, std::initializer_list<Operand> inputs,
              std::initializer_list<Operand> outputs, Exchange exchange = Exchange::kNone);

 private:
  struct Entry {
    virtual ~Entry() = default;
    virtual void run() = 0;
  };

  template <class Function>
  struct EntryOf final : Entry {
    explicit EntryOf(Function&& backward) : function(std::move(backward)) {}
    void run() override { function(); }
    Function function;
  };

  GradientSlot new_slot();
  const ParameterGroup* enter(const ParameterGroup& group);
  void leave(const ParameterGroup& group, const ParameterGroup* outer);
  void reduce(const ParameterGroup& group);
  /// For the groups from `used_[first]` on, whose earliest use was not recorded.
  void record_reductions(std::size_t first);
  void pass_on(const Residual& to, const GradientSlot& d_sum, const GradientSlot& d_update);
  void unwind_to(std::size_t depth);

  Backend& backend_;
  Arena& arena_;
  WeightStore& store_;
  TapeMode mode_;
  Watcher watcher_;
  std::vector<std::shared_ptr<Entry>> entries_;
  /// The groups that this pass has used.
  std::vector<const ParameterGroup*> used_;
  const ParameterGroup* scope_ = nullptr;
  std::uint32_t next_site_ = 0;
};

}  // namespace troupe::compute
