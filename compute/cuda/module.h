// What the CUDA module, a shared object loaded on demand, offers to the program.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "compute/backend.h"
#include "compute/device.h"
#include "compute/parallel/communicator.h"

namespace troupe::compute {

/// A way to run a product that training does not use, for finding out whether it should.
struct MatmulVariant {
  /// What cuBLASLt does in the same kernel.
  enum class Fusion : std::uint8_t {
    kNone,
    /// Applies GELU after the bias, and saves its input in `extra`.
    kGelu,
    /// Multiplies by GELU's slope at `extra`.
    kGeluGradient,
    /// For a weight's gradient: writes the bias's, in fp32, to `extra`.
    kBiasGradient,
  };

  /// The algorithm's place in the heuristic's ranking.
  int rank = 0;
  Fusion fusion = Fusion::kNone;
  Matrix extra;
  /// For fp8: keeps a whole sum in the tensor cores, which hold fewer bits than fp32.
  bool fast_sums = false;
};

/// Its collectives are those of a job of one rank until it is connected.
class GpuBackend : public Backend {
 public:
  /// In bytes. Unlike the free memory, it is the same at every launch.
  [[nodiscard]] virtual std::int64_t total_memory() const = 0;

  /// All ranks call it together, each with a GPU of its own. `communicator` must outlive this.
  virtual void connect_by_nccl(Communicator& communicator) = 0;
  /// Routes collectives through pinned memory and `host`. They then block their caller.
  virtual void connect_through_host(std::unique_ptr<Collectives> host) = 0;
  /// False, with nothing done, if cuBLASLt has no such algorithm.
  virtual bool try_matmul(const MatmulArgs& args, const MatmulVariant& variant) = 0;
  /// The same, if it has none that applies the scales itself.
  virtual bool try_quantized_matmul(const QuantizedMatmulArgs& args,
                                    const MatmulVariant& variant) = 0;
};

struct CudaModule {
  /// Rises with every change to this file or to what backend.h includes, so that a module left
  /// over from another build is refused.
  static constexpr int kVersion = 4;

  int version = kVersion;
  bool has_nccl = false;
  /// The visible GPUs by number, each as bytes that no other GPU shares.
  /// Throws DeviceError with the reason when there are none.
  std::vector<std::string> (*list_gpus)() = nullptr;
  std::unique_ptr<GpuBackend> (*open)(int gpu, const DeviceOptions& options) = nullptr;
};

}  // namespace troupe::compute

extern "C" [[gnu::visibility("default")]] const troupe::compute::CudaModule* troupe_cuda_module();
