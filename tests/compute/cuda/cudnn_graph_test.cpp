// The graphs that troupe builds, put to the real cuDNN as far as it goes without a GPU.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include "compute/cuda/sdpa_problem.h"

namespace troupe::compute::cuda {
namespace {

struct Sizes {
  std::int64_t batch;
  std::int64_t length;
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t head_size;
  bool causal = true;
};

/// On a packed projection. The memory is never touched.
AttentionBackwardArgs backward_args(const Sizes& sizes) {
  alignas(16) static float memory = 0;
  const auto part = [&](std::int64_t heads, std::int64_t stride_in_heads) {
    return Matrix{&memory, DType::kBfloat16, sizes.batch * sizes.length, heads * sizes.head_size,
                  stride_in_heads * sizes.head_size};
  };
  const Matrix q = part(sizes.heads, sizes.heads + 2 * sizes.key_heads);
  const Matrix k = part(sizes.key_heads, sizes.heads + 2 * sizes.key_heads);
  const Matrix out = part(sizes.heads, sizes.heads);
  const Segments segments{nullptr, sizes.batch, sizes.length};
  return {{.q = q,
           .k = k,
           .v = k,
           .query_segments = segments,
           .key_segments = segments,
           .heads = sizes.heads,
           .key_heads = sizes.key_heads,
           .scale = 0.125F,
           .causal = sizes.causal,
           .out = out,
           .stats = &memory},
          out,
          q,
          k,
          k};
}

void validate(const AttentionBackwardArgs& args, int architecture, const std::string& device = {}) {
  validate_sdpa(as_sdpa_call(args).value().problem, architecture, device);
}

constexpr std::array kCommonSizes{Sizes{32, 1024, 12, 12, 64}, Sizes{1, 1000, 25, 25, 64},
                                  Sizes{4, 2048, 32, 8, 128}, Sizes{3, 131, 9, 3, 40, false}};

constexpr const char* kH100 = R"({
  "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000,
  "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1,
  "multiProcessorCount": 132, "warpSize": 32, "maxCtasPerSM": 32, "maxThreadsPerSM": 2048,
  "maxThreadsPerBlock": 1024, "maxBlockSize": [1024, 1024, 64],
  "maxGridSize": [2147483647, 65535, 65535], "maxRegistersPerSM": 65536, "regsPerBlock": 65536,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024, "l2CacheSize": 52428800, "totalGlobalMem": 85017493504,
  "smClockRateKHz": 1980000, "memClockRateKHz": 2619000})";

TEST(CudnnGraphs, AreValidForCommonModels) {
  for (const Sizes& sizes : kCommonSizes) {
    const AttentionBackwardArgs args = backward_args(sizes);
    for (const int architecture : {80, 90}) {
      EXPECT_NO_THROW(validate({args.forward}, architecture)) << sizes.length;
      EXPECT_NO_THROW(validate(args, architecture)) << sizes.length;
    }
  }
}

TEST(CudnnGraphs, HaveAnEngineOnAnH100) {
  if (dlopen("libcuda.so.1", RTLD_NOW) == nullptr &&
      dlopen(TROUPE_DRIVER_STUB, RTLD_NOW) == nullptr) {
    GTEST_SKIP() << "there is neither a CUDA driver nor the toolkit's stub of one";
  }
  for (const Sizes& sizes : kCommonSizes) {
    const AttentionBackwardArgs args = backward_args(sizes);
    EXPECT_NO_THROW(validate({args.forward}, 90, kH100)) << sizes.length;
    EXPECT_NO_THROW(validate(args, 90, kH100)) << sizes.length;
  }

  // Validation alone lets through keys that are narrower than the queries.
  SdpaProblem mismatched = as_sdpa_call(backward_args(kCommonSizes[0])).value().problem;
  mismatched.tensors[kK].sizes[3] /= 2;
  EXPECT_NO_THROW(validate_sdpa(mismatched, 90));
  EXPECT_THROW(validate_sdpa(mismatched, 90, kH100), SdpaRefusal);
}

TEST(CudnnGraphs, AreRefusedForWhatTheArchitectureLacks) {
  EXPECT_NO_THROW(validate(backward_args({1, 256, 2, 2, 256}), 90));
  EXPECT_THROW(validate(backward_args({1, 256, 2, 2, 256}), 80), SdpaRefusal);
  EXPECT_THROW(validate(backward_args({1, 256, 2, 2, 264}), 90), SdpaRefusal);
  EXPECT_THROW(validate(backward_args({1, 256, 5, 2, 64}), 90), SdpaRefusal);
}

TEST(CudnnGraphs, AreNotBuiltForWhatOnlyTheOwnKernelGetsRight) {
  const auto is_taken = [](const std::function<void(AttentionArgs&)>& change) {
    AttentionArgs args = backward_args({2, 256, 2, 2, 64}).forward;
    change(args);
    return as_sdpa_call({args}).has_value();
  };
  EXPECT_TRUE(is_taken([](AttentionArgs&) {}));
  EXPECT_FALSE(is_taken([](AttentionArgs& args) { args.q.dtype = DType::kFloat32; }));
  EXPECT_FALSE(is_taken([](AttentionArgs& args) { args.dropout.rate = 0.1F; }));
  EXPECT_FALSE(is_taken([](AttentionArgs& args) { args.bias = args.q; }));
  EXPECT_FALSE(is_taken([](AttentionArgs& args) { args.key_segments.longest = 300; }));
  EXPECT_FALSE(is_taken([](AttentionArgs& args) { args.v.stride += 4; }));
  EXPECT_FALSE(is_taken([](AttentionArgs& args) { args.k = args.k.slice_cols(1, args.k.cols); }));
  // cuDNN's causal mask starts at the first key, and ours ends at the last.
  EXPECT_FALSE(is_taken([](AttentionArgs& args) {
    args.q.rows = args.out.rows = 256;
    args.query_segments.longest = 128;
  }));
}

}  // namespace
}  // namespace troupe::compute::cuda
