// The double of cuDNN's attention. It knows of a call only the sizes and strides that cuDNN would.
#include "compute/cuda/sdpa.h"

#include <algorithm>
#include <cmath>

#include "tests/compute/cuda/emulation/device.h"
#include "tests/compute/cuda/emulation/elements.h"

namespace troupe::compute::cuda {
namespace {

using emulation::require;
using Vector = std::vector<float>;

constexpr std::size_t kWorkspaceBytes = 5000;

float dot(const Vector& a, const Vector& b) {
  float sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

void add_scaled(Vector& to, const Vector& from, float factor) {
  for (std::size_t i = 0; i < to.size(); ++i) to[i] += factor * from[i];
}

/// One call, on one sequence of the batch at a time.
struct Attention {
  SdpaProblem problem;
  std::vector<void*> tensors;
  std::int64_t sequence = 0;

  template <class Visit>
  void each(SdpaOperand operand, std::int64_t head, std::vector<Vector>& rows, Visit visit) const {
    const auto& [sizes, strides] = problem.tensors[operand];
    const emulation::Elements elements{tensors[operand], operand != kStats};
    std::int64_t last = 0;
    for (std::size_t axis = 0; axis < 4; ++axis) last += (sizes[axis] - 1) * strides[axis];
    require(emulation::is_aligned(elements.data, 16) &&
                emulation::is_on_device(elements.data, (last + 1) * elements.element_bytes()),
            "an attention tensor is misaligned, or not within device memory");
    rows.resize(sizes[2], Vector(sizes[3]));
    for (std::int64_t row = 0; row < sizes[2]; ++row) {
      for (std::int64_t i = 0; i < sizes[3]; ++i) {
        visit(elements,
              sequence * strides[0] + head * strides[1] + row * strides[2] + i * strides[3],
              rows[row][i]);
      }
    }
  }

  [[nodiscard]] std::vector<Vector> read(SdpaOperand operand, std::int64_t head) const {
    std::vector<Vector> rows;
    each(operand, head, rows,
         [](auto elements, auto at, float& value) { value = elements.get(at); });
    return rows;
  }

  void write(SdpaOperand operand, std::int64_t head, std::vector<Vector> rows) const {
    each(operand, head, rows, [](auto elements, auto at, float value) { elements.set(at, value); });
  }

  [[nodiscard]] std::size_t seen(std::size_t query, std::size_t keys) const {
    return problem.causal ? std::min(query + 1, keys) : keys;
  }

  void forward(std::int64_t head, const std::vector<Vector>& k,
               const std::vector<Vector>& v) const {
    const std::vector<Vector> q = read(kQ, head);
    std::vector<Vector> out(q.size(), Vector(v[0].size()));
    std::vector<Vector> stats(q.size());
    for (std::size_t i = 0; i < q.size(); ++i) {
      Vector logits(seen(i, k.size()));
      for (std::size_t j = 0; j < logits.size(); ++j) logits[j] = problem.scale * dot(q[i], k[j]);
      const float largest = std::ranges::max(logits);
      float sum = 0;
      for (const float logit : logits) sum += std::exp(logit - largest);
      stats[i] = {largest + std::log(sum)};
      for (std::size_t j = 0; j < logits.size(); ++j) {
        add_scaled(out[i], v[j], std::exp(logits[j] - stats[i][0]));
      }
    }
    write(kOut, head, out);
    write(kStats, head, stats);
  }

  void backward(std::int64_t head, const std::vector<Vector>& k, const std::vector<Vector>& v,
                std::vector<Vector>& d_k, std::vector<Vector>& d_v) const {
    const std::vector<Vector> q = read(kQ, head);
    const std::vector<Vector> out = read(kOut, head);
    const std::vector<Vector> d_out = read(kDOut, head);
    const std::vector<Vector> stats = read(kStats, head);
    std::vector<Vector> d_q(q.size(), Vector(q[0].size()));
    for (std::size_t i = 0; i < q.size(); ++i) {
      const float delta = dot(out[i], d_out[i]);
      for (std::size_t j = 0; j < seen(i, k.size()); ++j) {
        const float weight = std::exp(problem.scale * dot(q[i], k[j]) - stats[i][0]);
        const float d_score = problem.scale * weight * (dot(d_out[i], v[j]) - delta);
        add_scaled(d_q[i], k[j], d_score);
        add_scaled(d_k[j], q[i], d_score);
        add_scaled(d_v[j], d_out[i], weight);
      }
    }
    write(kDQ, head, d_q);
  }

  void run_key_head(std::int64_t key_head) const {
    const std::int64_t group = problem.tensors[kQ].sizes[1] / problem.tensors[kK].sizes[1];
    const std::vector<Vector> k = read(kK, key_head);
    const std::vector<Vector> v = read(kV, key_head);
    std::vector<Vector> d_k(k.size(), Vector(k[0].size()));
    std::vector<Vector> d_v = d_k;
    for (std::int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
      problem.is_backward() ? backward(head, k, v, d_k, d_v) : forward(head, k, v);
    }
    if (!problem.is_backward()) return;
    write(kDK, key_head, d_k);
    write(kDV, key_head, d_v);
  }
};

class EmulatedPlan final : public SdpaPlan, emulation::Counted {
 public:
  EmulatedPlan(SdpaProblem problem, cudaStream_t stream)
      : problem_(std::move(problem)), stream_(stream) {}

  [[nodiscard]] std::size_t workspace_bytes() const override { return kWorkspaceBytes; }

  void run(std::span<void* const> tensors, void* workspace) override {
    const std::scoped_lock lock(emulation::device_mutex());
    Attention call{problem_, {tensors.begin(), tensors.end()}};
    emulation::enqueue(stream_, [call, workspace]() mutable {
      ++emulation::observations().sdpa_runs;
      require(emulation::is_on_device(workspace, kWorkspaceBytes), "too small a workspace");
      std::fill_n(static_cast<std::byte*>(workspace), kWorkspaceBytes, emulation::kGarbage);
      const auto& sizes = call.problem.tensors[kK].sizes;
      for (call.sequence = 0; call.sequence < sizes[0]; ++call.sequence) {
        for (std::int64_t head = 0; head < sizes[1]; ++head) call.run_key_head(head);
      }
      return true;
    });
  }

 private:
  SdpaProblem problem_;
  cudaStream_t stream_;
};

class EmulatedPlanner final : public SdpaPlanner {
 public:
  explicit EmulatedPlanner(cudaStream_t stream) : stream_(stream) {}

  std::unique_ptr<SdpaPlan> plan(const SdpaProblem& problem) override {
    require(!emulation::is_capturing(stream_), "planning during a capture");
    if (problem.is_backward() && emulation::controls().cudnn_refuses_backward) {
      throw SdpaRefusal("no engine for backward");
    }
    return std::make_unique<EmulatedPlan>(problem, stream_);
  }

 private:
  cudaStream_t stream_;
};

}  // namespace

std::unique_ptr<SdpaPlanner> make_sdpa_planner(cudaStream_t stream) {
  return std::make_unique<EmulatedPlanner>(stream);
}

}  // namespace troupe::compute::cuda
