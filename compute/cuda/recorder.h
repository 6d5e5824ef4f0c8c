// Replays repeated work as CUDA graphs.
//
// Collectives stay out of the graphs: a recording is a run of graphs with calls to the link between
// them. NCCL requires all ranks or none to capture a collective, and ranks whose batches differ in
// shape record at different steps. It also lets a link that needs the host take part.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "compute/cuda/gpu.h"

namespace troupe::compute::cuda {

/// Also the back end's collectives, which it passes on to the GPU's link, if there is one.
class Recorder final : public Collectives {
 public:
  explicit Recorder(Gpu& gpu) : gpu_(gpu) {}

  /// Backend::run_repeatable. The first call with a key runs `work` as it is, so that its plans and
  /// memory exist, and the second records it, unless too many others are in use.
  void run(std::span<const std::int64_t> key, const std::function<void()>& work);
  /// Throws while recording, when `action` would not be repeated.
  void forbid_while_recording(const char* action) const;

  [[nodiscard]] int rank() const override;
  [[nodiscard]] int size() const override;
  void reduce_scatter(float* buffer, std::span<const std::int64_t> cuts) override;
  void all_gather(const Matrix& buffer, std::span<const std::int64_t> cuts) override;
  void all_reduce(double* values, std::int64_t count) override;
  void exchange(std::span<const Transfer> transfers) override;
  void wait() override;
  void progress() override {}
  void mark(std::size_t number) override;
  void wait_for(std::size_t number) override;

 private:
  using Key = std::vector<std::int64_t>;
  using Recording = std::vector<std::function<void()>>;

  struct Kept {
    Recording steps;
    std::uint64_t last_call = 0;
  };

  /// Tells whether one more recording fits.
  bool make_room();
  Recording record_work(const std::function<void()>& work);
  void begin_graph();
  void end_graph();
  void call_link(const std::function<void(Link&)>& call);
  void drop_stale_recordings();

  Gpu& gpu_;
  std::set<Key> seen_;
  std::map<Key, Kept> recordings_;
  std::uint64_t calls_ = 0;
  std::uint64_t memory_epoch_ = 0;
  std::optional<Recording> open_;
};

}  // namespace troupe::compute::cuda
