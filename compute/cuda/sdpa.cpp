// The only file that includes cudnn-frontend, which is slow to compile.
#include "compute/cuda/sdpa.h"

#include <cudnn_frontend.h>

#include <string>
#include <unordered_map>

#include "compute/cuda/handles.h"

namespace troupe::compute::cuda {
namespace {

namespace fe = cudnn_frontend;
using Graph = fe::graph::Graph;
using Tensor = fe::graph::Tensor_attributes;

constexpr fe::HeurMode_t kHeuristic = fe::HeurMode_t::A;

void require(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw SdpaRefusal(cudnnGetErrorString(status));
}

template <class Failure>
void require(fe::error_t status) {
  if (status.is_good()) return;
  // The rest is a log of every engine that was tried.
  const std::string message = status.get_message();
  throw Failure("cuDNN: " + message.substr(0, message.find('\n')) +
                " (CUDNN_LOGLEVEL_DBG=2 shows more)");
}

std::int64_t uid_of(std::size_t operand) { return static_cast<std::int64_t>(operand) + 1; }

Tensor& describe(Tensor& tensor, const SdpaProblem& problem, SdpaOperand operand) {
  const auto& [sizes, strides] = problem.tensors[operand];
  return tensor.set_name("operand " + std::to_string(operand))
      .set_uid(uid_of(operand))
      .set_dim({sizes.begin(), sizes.end()})
      .set_stride({strides.begin(), strides.end()})
      .set_data_type(operand == kStats ? fe::DataType_t::FLOAT : fe::DataType_t::BFLOAT16);
}

void describe(Graph& graph, const SdpaProblem& problem) {
  graph.set_io_data_type(fe::DataType_t::BFLOAT16)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  const auto input = [&](SdpaOperand operand) {
    Tensor tensor;
    return graph.tensor(describe(tensor, problem, operand));
  };
  const auto output = [&](const std::shared_ptr<Tensor>& tensor, SdpaOperand operand) {
    describe(tensor->set_output(true), problem, operand);
  };

  if (!problem.is_backward()) {
    const auto [out, stats] = graph.sdpa(input(kQ), input(kK), input(kV),
                                         fe::graph::SDPA_attributes()
                                             .set_name("attention")
                                             .set_generate_stats(true)
                                             .set_attn_scale(problem.scale)
                                             .set_causal_mask(problem.causal));
    output(out, kOut);
    output(stats, kStats);
    return;
  }
  const auto [d_q, d_k, d_v] =
      graph.sdpa_backward(input(kQ), input(kK), input(kV), input(kOut), input(kDOut), input(kStats),
                          fe::graph::SDPA_backward_attributes()
                              .set_name("attention_backward")
                              .set_deterministic_algorithm(true)
                              .set_attn_scale(problem.scale)
                              .set_causal_mask(problem.causal));
  output(d_q, kDQ);
  output(d_k, kDK);
  output(d_v, kDV);
}

class CudnnPlan final : public SdpaPlan {
 public:
  CudnnPlan(cudnnHandle_t handle, const SdpaProblem& problem) : handle_(handle) {
    // For these the front end copies from a temporary host buffer, which a graph cannot replay.
    if (problem.is_backward() && problem.tensors[kK].sizes[2] % 128 != 0 &&
        cudnnGetVersion() <= 91500) {
      throw SdpaRefusal("cuDNN up to 9.15.0 needs a length that is a multiple of 128");
    }
    describe(graph_, problem);
    require<SdpaRefusal>(graph_.build(handle, {kHeuristic}));
    require<SdpaRefusal>(graph_.get_workspace_size(workspace_bytes_));
  }

  [[nodiscard]] std::size_t workspace_bytes() const override { return workspace_bytes_; }

  void run(std::span<void* const> tensors, void* workspace) override {
    std::unordered_map<std::int64_t, void*> by_uid;
    for (std::size_t i = 0; i < tensors.size(); ++i) by_uid[uid_of(i)] = tensors[i];
    require<DeviceError>(graph_.execute(handle_, by_uid, workspace));
  }

 private:
  cudnnHandle_t handle_;
  Graph graph_;
  std::int64_t workspace_bytes_ = 0;
};

class CudnnPlanner final : public SdpaPlanner {
 public:
  explicit CudnnPlanner(cudaStream_t stream) : stream_(stream) {}

  std::unique_ptr<SdpaPlan> plan(const SdpaProblem& problem) override {
    // Only now, as starting cuDNN loads hundreds of megabytes that an fp32 run never needs.
    if (!handle_) {
      cudnnHandle_t handle = nullptr;
      require(cudnnCreate(&handle));
      handle_.reset(handle);
    }
    require(cudnnSetStream(handle_.get(), stream_));
    return std::make_unique<CudnnPlan>(handle_.get(), problem);
  }

 private:
  cudaStream_t stream_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
};

}  // namespace

std::unique_ptr<SdpaPlanner> make_sdpa_planner(cudaStream_t stream) {
  return std::make_unique<CudnnPlanner>(stream);
}

void validate_sdpa(const SdpaProblem& problem, int architecture, const std::string& device) {
  Graph graph;
  graph.set_sm_version(architecture);
  describe(graph, problem);
  require<SdpaRefusal>(graph.validate());
  if (device.empty()) return;

  const auto properties = std::make_shared<fe::DeviceProperties>();
  require<DeviceError>(
      properties->deserialize({device.c_str(), device.c_str() + device.size() + 1}));
  graph.set_device_properties(properties);
  require<SdpaRefusal>(graph.build_operation_graph());
  require<SdpaRefusal>(graph.create_execution_plans({kHeuristic}));
  require<SdpaRefusal>(graph.check_support());
}

}  // namespace troupe::compute::cuda
