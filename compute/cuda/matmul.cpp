// cuBLASLt is column-major, so it sees each of our matrices transposed, and is asked for
// out^T = op(b)^T * op(a)^T: our `b` is its first operand.
#include "compute/cuda/matmul.h"

#include <fmt/core.h>

#include <bit>
#include <vector>

#include "core/error.h"

namespace troupe::compute::cuda {
namespace {

constexpr std::size_t kWorkspaceBytes = std::size_t{32} << 20U;
/// Bounds the cache when batches come in many shapes.
constexpr std::size_t kMostPlans = 4096;

void require(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw DeviceError(fmt::format("cuBLASLt cannot {}: {}", action, cublasLtGetStatusString(status)));
}

/// In bytes, up to the 256 beyond which cuBLASLt does not care.
std::uint32_t alignment_of(const Matrix& matrix) {
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(matrix.data) | 256U);
}

bool has_unaligned_rows(const MatmulArgs& args) {
  return (args.a.stride | args.b.stride | args.out.stride | args.a.cols | args.out.cols) % 8 != 0;
}

template <class Value>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name,
         const std::type_identity_t<Value>& value) {
  const auto* address = static_cast<const void*>(&value);
  require(cublasLtMatmulDescSetAttribute(operation, name, address, sizeof(Value)),
          "describe a product");
}

template <class Value>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name,
         const std::type_identity_t<Value>& value) {
  require(cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof(Value)),
          "describe a product");
}

void set_epilogue(cublasLtMatmulDesc_t operation, const MatmulArgs& args,
                  const MatmulVariant& variant) {
  using Fusion = MatmulVariant::Fusion;
  cublasLtEpilogue_t epilogue = args.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = args.bias.data;
  if (variant.fusion == Fusion::kBiasGradient) {
    epilogue = CUBLASLT_EPILOGUE_BGRADB;
    bias = variant.extra.data;
  } else if (variant.fusion != Fusion::kNone) {
    epilogue =
        variant.fusion == Fusion::kGelu ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_DGELU;
    set<const void*>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, variant.extra.data);
    set<std::int64_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, variant.extra.stride);
  }
  if (epilogue == CUBLASLT_EPILOGUE_DEFAULT) return;
  set<std::uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
  if (bias != nullptr) set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
}

void set_scales(cublasLtMatmulDesc_t operation, const Fp8Scales& fp8) {
  if (fp8.a == nullptr) return;
  set<const void*>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, fp8.b);
  set<const void*>(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, fp8.a);
#if TROUPE_CUBLAS_SCALES_LINES
  for (const auto name : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE}) {
    set<std::int32_t>(operation, name,
                      fp8.by_block ? CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0
                                   : CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
  }
#endif
}

cublasLtMatrixLayout_t make_layout(const Matrix& matrix) {
  cublasLtMatrixLayout_t layout = nullptr;
  cudaDataType type = matrix.dtype == DType::kFloat32 ? CUDA_R_32F : CUDA_R_16BF;
  if (matrix.dtype == DType::kFloat8E4m3fn) type = CUDA_R_8F_E4M3;
  require(cublasLtMatrixLayoutCreate(&layout, type, matrix.cols, matrix.rows, matrix.stride),
          "describe a matrix");
  return layout;
}

cublasLtMatmulDesc_t make_operation() {
  cublasLtMatmulDesc_t operation = nullptr;
  require(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
          "describe a product");
  return operation;
}

auto make_preference(const MatmulArgs& args) {
  cublasLtMatmulPreference_t preference = nullptr;
  require(cublasLtMatmulPreferenceCreate(&preference), "describe a product");
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(preference);
  set<std::uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  // The other schemes add up a split product in the output's type.
  if (args.out.dtype != DType::kFloat32) {
    set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                       CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  }
  set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(args.b));
  set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(args.a));
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set<std::uint32_t>(preference, name, alignment_of(args.out));
  }
  return owner;
}

}  // namespace

Multiplier::Multiplier(Gpu& gpu) : gpu_(gpu) {
  cublasLtHandle_t handle = nullptr;
  require(cublasLtCreate(&handle), "start");
  handle_.reset(handle);
}

void Multiplier::matmul(const MatmulArgs& args) {
  // Not every shape has a kernel that adds the bias itself, or adds it before rounding.
  if (!(args.bias && has_unaligned_rows(args)) && try_matmul(args, {})) return;
  if (!args.bias) {
    throw DeviceError(
        fmt::format("cuBLASLt has no algorithm for a product of {} [{}, {}] and [{}, {}]",
                    name_of(args.a.dtype), args.a.rows, args.a.cols, args.b.rows, args.b.cols));
  }
  repeat_row(gpu_.queue(), args.bias, args.out, args.accumulate);
  MatmulArgs plain = args;
  plain.bias = {};
  plain.accumulate = true;
  matmul(plain);
}

bool Multiplier::try_matmul(const MatmulArgs& args, const MatmulVariant& variant,
                            const Fp8Scales& fp8) {
  const Plan& plan = plan_for(args, variant, fp8);
  if (!plan.algorithm) return false;
  set_epilogue(plan.operation.get(), args, variant);
  set_scales(plan.operation.get(), fp8);
  const float alpha = 1;
  const float beta = args.accumulate ? 1 : 0;
  require(cublasLtMatmul(handle_.get(), plan.operation.get(), &alpha, args.b.data, plan.b.get(),
                         args.a.data, plan.a.get(), &beta, args.out.data, plan.out.get(),
                         args.out.data, plan.out.get(), &*plan.algorithm,
                         gpu_.queue().scratch(kWorkspaceBytes), kWorkspaceBytes, gpu_.stream()),
          "multiply");
  return true;
}

Matrix Multiplier::scratch_beside_workspace(std::int64_t rows, std::int64_t cols) {
  void* scratch = gpu_.queue().scratch(kWorkspaceBytes + rows * cols * sizeof(float));
  return Matrix::dense(static_cast<std::byte*>(scratch) + kWorkspaceBytes, DType::kFloat32, rows,
                       cols);
}

const Multiplier::Plan& Multiplier::plan_for(const MatmulArgs& args, const MatmulVariant& variant,
                                             const Fp8Scales& fp8) {
  decltype(plans_)::key_type key{args.transpose_a,
                                 args.transpose_b,
                                 args.bias ? alignment_of(args.bias) : 0,
                                 fp8.a != nullptr,
                                 fp8.by_block,
                                 variant.rank,
                                 static_cast<std::int64_t>(variant.fusion),
                                 variant.fast_sums};
  std::size_t next = 8;
  for (const Matrix& matrix : {args.a, args.b, args.out}) {
    for (const std::int64_t fact :
         {matrix.rows, matrix.cols, matrix.stride, std::int64_t{alignment_of(matrix)},
          static_cast<std::int64_t>(matrix.dtype)}) {
      key.at(next++) = fact;
    }
  }
  if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
  if (plans_.size() >= kMostPlans) plans_.clear();
  return plans_.emplace(key, make_plan(args, variant, fp8)).first->second;
}

Multiplier::Plan Multiplier::make_plan(const MatmulArgs& args, const MatmulVariant& variant,
                                       const Fp8Scales& fp8) {
  Plan plan;
  plan.operation.reset(make_operation());
  plan.a.reset(make_layout(args.a));
  plan.b.reset(make_layout(args.b));
  plan.out.reset(make_layout(args.out));
  cublasLtMatmulDesc_t operation = plan.operation.get();
  const auto op = [](bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; };
  set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, op(args.transpose_b));
  set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, op(args.transpose_a));
  if (variant.fast_sums) set<std::int8_t>(operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1);
  // The heuristic reads the alignment of these operands from their pointers.
  set_epilogue(operation, args, variant);
  set_scales(operation, fp8);

  std::vector<cublasLtMatmulHeuristicResult_t> ranking(variant.rank + 1);
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), operation, plan.b.get(), plan.a.get(), plan.out.get(), plan.out.get(),
      make_preference(args).get(), variant.rank + 1, ranking.data(), &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return plan;
  require(status, "choose an algorithm");
  if (found > variant.rank) plan.algorithm = ranking.back().algo;
  return plan;
}

}  // namespace troupe::compute::cuda
