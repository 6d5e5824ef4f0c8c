// The back end that joins this folder's parts, and the module's entry point.
#include "compute/cuda/module.h"

#include <fmt/core.h>

#include <mutex>

#include "compute/cuda/fp8_matmul.h"
#include "compute/cuda/fused_attention.h"
#include "compute/cuda/links.h"
#include "compute/cuda/recorder.h"
#include "compute/cuda/status.h"
#include "compute/cuda/transfers.h"
#include "compute/device_nominal.h"
#include "core/error.h"

namespace troupe::compute::cuda {
namespace {

constexpr bool kHasCudnn = TROUPE_HAS_CUDNN;
constexpr bool kHasNccl = TROUPE_HAS_NCCL;

DeviceInfo describe(const Gpu& gpu) {
  DeviceInfo info = nominal_gpu_info(static_cast<std::int64_t>(gpu.properties().totalGlobalMem));
  info.description = fmt::format("{} (GPU {})", gpu.properties().name, gpu.number());
  info.eight_bit = has_fp8(gpu) ? EightBit::kFp8 : EightBit::kNone;
  return info;
}

std::unique_ptr<SdpaPlanner> planner_if_built([[maybe_unused]] cudaStream_t stream) {
  if constexpr (kHasCudnn) return make_sdpa_planner(stream);
  return nullptr;
}

class CudaBackend final : public GpuBackend {
 public:
  CudaBackend(int number, const DeviceOptions& options)
      : gpu_(number),
        timeout_(options.timeout_s),
        fused_attention_(gpu_, planner_if_built(gpu_.stream()), options.notify) {}

  ~CudaBackend() override { gpu_.settle(); }

  [[nodiscard]] std::int64_t total_memory() const override {
    return static_cast<std::int64_t>(gpu_.properties().totalGlobalMem);
  }

  void connect_by_nccl([[maybe_unused]] Communicator& communicator) override {
    if constexpr (kHasNccl) return gpu_.set_link(make_nccl_link(gpu_, communicator, timeout_));
    throw DeviceError("this build has no NCCL");
  }
  void connect_through_host(std::unique_ptr<Collectives> host) override {
    gpu_.set_link(make_host_link(gpu_, std::move(host)));
  }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  Collectives& collectives() override { return recorder_; }
  [[nodiscard]] std::optional<DeviceMemoryUse> memory_use() const override {
    return gpu_.memory_use();
  }

  DeviceMemory allocate(std::size_t bytes) override {
    recorder_.forbid_while_recording("allocate again");
    return gpu_.allocate(bytes);
  }
  void upload(void* to, std::span<const std::byte> from) override {
    recorder_.forbid_while_recording("upload");
    fused_attention_.trim();
    uploader_.upload(to, from);
  }
  void download(std::span<std::byte> to, const void* from) override {
    recorder_.forbid_while_recording("download");
    downloader_.download(to, from);
  }
  void download_settled(std::span<std::byte> to, const void* from) override {
    const std::scoped_lock lock(snapshot_mutex_);
    check(cudaSetDevice(gpu_.number()), "use the GPU from a second thread");
    snapshots_.download(to, from);
  }
  void run_repeatable(std::span<const std::int64_t> key,
                      const std::function<void()>& work) override {
    recorder_.run(key, work);
  }

  void zero(void* to, std::size_t bytes) override {
    if (bytes > 0) check(cudaMemsetAsync(to, 0, bytes, gpu_.stream()), "clear memory");
  }
  void convert(const Matrix& from, const Matrix& to) override { cuda::convert(queue_, from, to); }
  void add(const Matrix& a, const Matrix& b, const Matrix& out) override {
    cuda::add(queue_, a, b, out);
  }
  void sum_rows(const Matrix& in, const GradientSum& out) override {
    cuda::sum_rows(queue_, in, out);
  }
  void sum(const SumArgs& args) override { cuda::sum(queue_, args); }

  void take_byproducts(const Matrix& in, const Byproducts& out) override {
    cuda::take_byproducts(queue_, in, out);
  }
  void quantize_columns(const Matrix& in, const float* peaks, const Quantized& out) override {
    cuda::quantize_columns(queue_, in, peaks, out);
  }
  void quantized_matmul(const QuantizedMatmulArgs& args) override {
    cuda::quantized_matmul(multiplier_, args);
  }
  bool try_quantized_matmul(const QuantizedMatmulArgs& args,
                            const MatmulVariant& variant) override {
    return cuda::try_quantized_matmul(multiplier_, args, variant);
  }

  void matmul(const MatmulArgs& args) override { multiplier_.matmul(args); }
  bool try_matmul(const MatmulArgs& args, const MatmulVariant& variant) override {
    return multiplier_.try_matmul(args, variant);
  }
  void embedding(const EmbeddingArgs& args) override { cuda::embedding(queue_, args); }
  void embedding_backward(const EmbeddingBackwardArgs& args) override {
    cuda::embedding_backward(queue_, args);
  }
  void add_norm(const AddNormArgs& args) override { cuda::add_norm(queue_, args); }
  void add_norm_backward(const AddNormBackwardArgs& args) override {
    cuda::add_norm_backward(queue_, args);
  }
  void activation(const ActivationArgs& args) override { cuda::activation(queue_, args); }
  void activation_backward(const ActivationBackwardArgs& args) override {
    cuda::activation_backward(queue_, args);
  }
  void attention(const AttentionArgs& args) override {
    if (!fused_attention_.try_run({args})) cuda::attention(queue_, args);
  }
  void attention_backward(const AttentionBackwardArgs& args) override {
    if (!fused_attention_.try_run(args)) cuda::attention_backward(queue_, args);
  }
  void head_norm(const HeadNormArgs& args) override { cuda::head_norm(queue_, args); }
  void head_norm_backward(const HeadNormBackwardArgs& args) override {
    cuda::head_norm_backward(queue_, args);
  }
  void sinusoids(const SinusoidArgs& args) override { cuda::sinusoids(queue_, args); }
  void rotary(const RotaryArgs& args) override { cuda::rotary(queue_, args); }
  void relative_bias(const RelativeBiasArgs& args) override { cuda::relative_bias(queue_, args); }
  void relative_bias_backward(const RelativeBiasBackwardArgs& args) override {
    cuda::relative_bias_backward(queue_, args);
  }
  void lstm_step(const LstmStepArgs& args) override { cuda::lstm_step(queue_, args); }
  void lstm_step_backward(const LstmStepBackwardArgs& args) override {
    cuda::lstm_step_backward(queue_, args);
  }
  void cross_entropy(const CrossEntropyArgs& args) override { cuda::cross_entropy(queue_, args); }

  void plan_update(const StepTotals* totals, const AdamWSettings& settings,
                   UpdatePlan* plan) override {
    cuda::plan_update(queue_, totals, settings, plan);
  }
  void adamw(const AdamWArgs& args) override { cuda::adamw(queue_, args); }
  void adafactor(const AdafactorArgs& args) override { cuda::adafactor(queue_, args); }
  void muon(const MuonArgs& args) override { cuda::muon(queue_, args); }

 private:
  Gpu gpu_;
  const Queue& queue_ = gpu_.queue();
  DeviceInfo info_ = describe(gpu_);
  Seconds timeout_;
  Multiplier multiplier_{gpu_};
  FusedAttention fused_attention_;
  Uploader uploader_{gpu_};
  Downloader downloader_{gpu_.stream(), [this](const Event& event) { gpu_.wait_for(event); }};

  std::mutex snapshot_mutex_;
  Stream snapshot_stream_ = make_stream();
  Downloader snapshots_{snapshot_stream_.get(), [](const Event& event) {
                          check(cudaEventSynchronize(event.get()), "copy a snapshot");
                        }};

  /// Last, so that its graphs go before the plans that they were recorded from.
  Recorder recorder_{gpu_};
};

std::vector<std::string> list_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0) throw DeviceError("NVIDIA's driver (libcuda.so.1) is not installed");
    throw DeviceError(fmt::format("NVIDIA's driver is for CUDA {}.{}, and this build needs {}.0",
                                  driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000));
  }
  check(status == cudaSuccess && count == 0 ? cudaErrorNoDevice : status, "list the GPUs");

  std::vector<std::string> identities;
  for (int number = 0; number < count; ++number) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, number), "list the GPUs");
    identities.emplace_back(properties.uuid.bytes, sizeof properties.uuid.bytes);
  }
  return identities;
}

std::unique_ptr<GpuBackend> open(int gpu, const DeviceOptions& options) {
  return std::make_unique<CudaBackend>(gpu, options);
}

}  // namespace
}  // namespace troupe::compute::cuda

const troupe::compute::CudaModule* troupe_cuda_module() {
  namespace cuda = troupe::compute::cuda;
  static constexpr troupe::compute::CudaModule kModule{
      .has_nccl = cuda::kHasNccl, .list_gpus = cuda::list_gpus, .open = cuda::open};
  return &kModule;
}
