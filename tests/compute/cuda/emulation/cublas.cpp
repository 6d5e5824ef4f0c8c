// cuBLASLt's double. Matrices are column-major.
#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <vector>

#include "core/shape.h"
#include "tests/compute/cuda/emulation/device.h"
#include "tests/compute/cuda/emulation/elements.h"

namespace troupe::emulation {
namespace {

struct Layout {
  cudaDataType type;
  std::int64_t rows;
  std::int64_t cols;
  std::int64_t leading;

  bool operator==(const Layout&) const = default;
};

struct Attribute {
  std::size_t bytes;
  std::uint64_t value;
};

/// By name, with the sizes and defaults that cublasLt.h documents.
using Attributes = std::map<int, Attribute>;

// By number, as toolkits before 12.9 lack their names.
constexpr int kAScaleMode = 31;
constexpr int kBScaleMode = 32;
enum ScaleMode : std::uint8_t { kScalar = 0, kBlocksOf32 = 2, kOuterVector = 3 };

const Attributes kOperationDefaults{{CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, {8, 0}},
                                    {CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, {8, 0}},
                                    {kAScaleMode, {4, kScalar}},
                                    {kBScaleMode, {4, kScalar}},
                                    {CUBLASLT_MATMUL_DESC_FAST_ACCUM, {1, 0}},
                                    {CUBLASLT_MATMUL_DESC_TRANSA, {4, CUBLAS_OP_N}},
                                    {CUBLASLT_MATMUL_DESC_TRANSB, {4, CUBLAS_OP_N}},
                                    {CUBLASLT_MATMUL_DESC_EPILOGUE, {4, CUBLASLT_EPILOGUE_DEFAULT}},
                                    {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, {8, 0}},
                                    {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, {8, 0}},
                                    {CUBLASLT_MATMUL_DESC_BIAS_POINTER, {8, 0}}};

const Attributes kPreferenceDefaults{
    {CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, {8, 0}},
    {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, {4, CUBLASLT_REDUCTION_SCHEME_MASK}},
    {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, {4, 256}},
    {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, {4, 256}},
    {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, {4, 256}},
    {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, {4, 256}}};

/// Behind every handle.
struct Object : Counted {
  Layout layout{};
  Attributes attributes;
};

const Object& object(const void* handle) { return *static_cast<const Object*>(handle); }

std::uint64_t get(const void* handle, int name) { return object(handle).attributes.at(name).value; }

template <class Call>
cublasStatus_t call(Call body) {
  return answer(CUBLAS_STATUS_INVALID_VALUE, [&] {
    body();
    return CUBLAS_STATUS_SUCCESS;
  });
}

template <class Handle>
void create(Handle* handle, const Layout& layout, const Attributes& attributes) {
  *handle = reinterpret_cast<Handle>(new Object{{}, layout, attributes});
}

cublasStatus_t destroy(void* handle) {
  return call([&] { delete static_cast<Object*>(handle); });
}

cublasStatus_t set(void* handle, int name, const void* value, std::size_t bytes) {
  return call([&] {
    Attributes& attributes = static_cast<Object*>(handle)->attributes;
    require(attributes.contains(name), "a cuBLASLt attribute that the double lacks");
    require(attributes[name].bytes == bytes, "a cuBLASLt attribute of the wrong size");
    attributes[name].value = 0;
    std::memcpy(&attributes[name].value, value, bytes);
  });
}

float from_e4m3(std::uint8_t bits) {
  const int exponent = bits >> 3U & 15;
  const int fraction = bits & 7;
  if (exponent == 15 && fraction == 7) return NAN;
  const float size = static_cast<float>(exponent == 0 ? 2 * fraction : (8 + fraction) << exponent);
  return (bits < 128 ? size : -size) / 1024;
}

/// The scales of one fp8 operand. `outer` counts its lines, and `inner` runs along the summed axis.
struct Scales {
  const void* data = nullptr;
  std::uint64_t mode = kScalar;
  std::int64_t outer_size = 0;
  std::int64_t inner_size = 0;

  [[nodiscard]] float of_line(std::int64_t outer) const {
    return mode == kOuterVector ? static_cast<const float*>(data)[outer] : 1;
  }

  [[nodiscard]] float of_element(std::int64_t outer, std::int64_t inner) const {
    if (mode != kBlocksOf32) return 1;
    const int biased = exponent(outer, inner / 32);
    return biased == 255 ? NAN : std::ldexp(1.0F, biased - 127);
  }

  void check() const {
    if (mode == kScalar) return;
    const std::int64_t lines = round_up(outer_size, 128);
    const std::int64_t bytes = mode == kOuterVector ? 4 * outer_size : lines * blocks();
    require(is_on_device(data, bytes), "scales that are not within device memory");
    for (std::int64_t at = 0; mode == kBlocksOf32 && at < bytes; ++at) {
      const bool is_real = at / blocks() < outer_size && at % blocks() * 32 < inner_size;
      require(is_real || exponent(at / blocks(), at % blocks()) == 0,
              "a tile of block scales that is not filled up with zeros");
    }
  }

 private:
  [[nodiscard]] std::int64_t blocks() const { return round_up(ceil_div(inner_size, 32), 4); }

  /// As in the manual's "1D Block Scaling Factors Layout".
  [[nodiscard]] int exponent(std::int64_t outer, std::int64_t block) const {
    const std::int64_t tile = (block / 4 * 4 + outer / 128 * blocks()) * 128;
    const std::int64_t within = outer % 32 * 16 + outer % 128 / 32 * 4 + block % 4;
    return static_cast<const std::uint8_t*>(data)[tile + within];
  }
};

/// An operand after its transposition.
struct View {
  Elements elements;
  Layout layout;
  bool transposed = false;

  View(const void* data, const void* handle, bool transpose = false)
      : elements{const_cast<void*>(data), object(handle).layout.type == CUDA_R_16BF},
        layout(object(handle).layout),
        transposed(transpose) {}

  [[nodiscard]] std::int64_t rows() const { return transposed ? layout.cols : layout.rows; }
  [[nodiscard]] std::int64_t cols() const { return transposed ? layout.rows : layout.cols; }
  [[nodiscard]] std::int64_t index(std::int64_t row, std::int64_t col) const {
    return transposed ? col + row * layout.leading : row + col * layout.leading;
  }
  [[nodiscard]] float at(std::int64_t row, std::int64_t col) const {
    return is_fp8() ? from_e4m3(static_cast<std::uint8_t*>(elements.data)[index(row, col)])
                    : elements.get(index(row, col));
  }
  [[nodiscard]] bool is_fp8() const { return layout.type == CUDA_R_8F_E4M3; }
  [[nodiscard]] std::size_t element_bytes() const {
    return is_fp8() ? 1 : elements.element_bytes();
  }
  [[nodiscard]] bool is_in_place() const {
    return is_on_device(elements.data, (index(rows() - 1, cols() - 1) + 1) * element_bytes());
  }
  [[nodiscard]] bool is_on_16_bytes() const {
    return is_aligned(elements.data, 16) &&
           (layout.rows | layout.leading) * element_bytes() % 16 == 0;
  }
};

struct Product {
  View a;
  View b;
  View c;
  View d;
  Scales a_scales;
  Scales b_scales;
  Elements bias;

  Product(const void* operation, std::array<const void*, 4> data, std::array<void*, 4> layouts)
      : a(data[0], layouts[0], get(operation, CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T),
        b(data[1], layouts[1], get(operation, CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T),
        c(data[2], layouts[2]),
        d(data[3], layouts[3]),
        a_scales{std::bit_cast<void*>(get(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER)),
                 get(operation, kAScaleMode), a.rows(), a.cols()},
        b_scales{std::bit_cast<void*>(get(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER)),
                 get(operation, kBScaleMode), b.cols(), b.rows()} {
    require(a.cols() == b.rows() && a.rows() == d.rows() && b.cols() == d.cols(),
            "a product of matrices whose sizes do not fit");
    require(a.layout.type == b.layout.type && c.layout == d.layout &&
                (d.layout.type == (a.is_fp8() ? CUDA_R_16BF : a.layout.type) ||
                 d.layout.type == CUDA_R_32F),
            "a product of types that cuBLASLt does not combine");
    check_fp8_rules();
    if (get(operation, CUBLASLT_MATMUL_DESC_EPILOGUE) != CUBLASLT_EPILOGUE_BIAS) return;
    bias = {std::bit_cast<void*>(get(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER)),
            d.elements.is_bf16 || a.is_fp8()};
    require(bias.data != nullptr, "a bias epilogue without its pointer");
  }

  void check_fp8_rules() const {
    require(a_scales.mode == b_scales.mode, "operands with different modes of scaling");
    for (const Scales& scales : {a_scales, b_scales}) {
      require(a.is_fp8() || scales.data == nullptr, "scales for a product that is not in fp8");
      require((scales.mode == kScalar) == (scales.data == nullptr) && is_aligned(scales.data, 16),
              "scales that are missing or misaligned, or scalar, which the double lacks");
    }
    if (!a.is_fp8()) return;
    const int major = controls().major_capability;
    require(a.transposed && !b.transposed, "an fp8 product that is not TN");
    require(a.is_on_16_bytes() && b.is_on_16_bytes() && d.is_on_16_bytes(),
            "an fp8 product with a size or a pointer that is not a multiple of 16 bytes");
    require(major >= 9 && a_scales.mode != (major == 9 ? kBlocksOf32 : kOuterVector),
            "an fp8 product that this GPU lacks");
  }

  void run(float alpha, float beta) const {
    require(a.is_in_place() && b.is_in_place() && c.is_in_place() && d.is_in_place() &&
                (bias.data == nullptr || is_on_device(bias.data, d.rows() * bias.element_bytes())),
            "an operand of a product is not within device memory");
    a_scales.check();
    b_scales.check();
    const std::int64_t rows = d.rows();
    std::vector<float> left(rows * a.cols());
    for (std::int64_t k = 0; k < a.cols(); ++k) {
      for (std::int64_t row = 0; row < rows; ++row) {
        left[k * rows + row] = a.at(row, k) * a_scales.of_element(row, k);
      }
    }
    std::vector<float> sums;
    for (std::int64_t col = 0; col < d.cols(); ++col) {
      sums.assign(rows, 0);
      for (std::int64_t k = 0; k < a.cols(); ++k) {
        const float factor = b.at(k, col) * b_scales.of_element(col, k);
        for (std::int64_t row = 0; row < rows; ++row) sums[row] += left[k * rows + row] * factor;
      }
      for (std::int64_t row = 0; row < rows; ++row) {
        const float scaled = alpha * sums[row] * a_scales.of_line(row) * b_scales.of_line(col);
        d.elements.set(d.index(row, col), scaled + (beta != 0 ? beta * c.at(row, col) : 0) +
                                              (bias.data != nullptr ? bias.get(row) : 0));
      }
    }
  }
};

// An algorithm needs all that it was promised: the alignments of A to D, then these.
constexpr std::size_t kBiasAlignment = 4;
constexpr std::size_t kWorkspace = 5;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) {
  return "the emulator refused a call";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return call([&] { create(handle, {}, {}); });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t cols,
                                          std::int64_t leading) {
  return call([&] {
    const Layout made{type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(cols),
                      leading};
    require(rows > 0 && cols > 0 && leading >= made.rows,
            "a leading dimension below the row count");
    require(type == CUDA_R_32F || type == CUDA_R_16BF || type == CUDA_R_8F_E4M3,
            "a type that the double lacks");
    create(layout, made, {});
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  return call([&] {
    require(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, "a product not in full fp32");
    create(operation, {}, kOperationDefaults);
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return call([&] { create(preference, {}, kPreferenceDefaults); });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy(layout);
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy(operation);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy(preference);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, std::size_t bytes) {
  return set(operation, name, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, std::size_t bytes) {
  return set(preference, name, value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  return call([&] {
    ++observations().heuristic_queries;
    const Product product(operation, {}, {a, b, c, d});
    require(!product.d.elements.is_bf16 ||
                get(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) ==
                    CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
            "a product that may be summed in bf16");
    // The heuristic is free to find nothing for an epilogue. This one has only the bias's, and
    // that only for even sizes.
    const bool plain = get(operation, CUBLASLT_MATMUL_DESC_EPILOGUE) == CUBLASLT_EPILOGUE_DEFAULT;
    *found = plain || (product.bias.data != nullptr && product.d.rows() % 2 == 0) ? 1 : 0;
    auto& needs = results[0].algo.data;
    for (int i = 0; i < 4; ++i) {
      needs[i] = get(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i);
    }
    const auto bias = reinterpret_cast<std::uintptr_t>(product.bias.data);
    needs[kBiasAlignment] = 1U << std::countr_zero(bias | 256U);
    needs[kWorkspace] = get(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  return call([&] {
    Product product(operation, {a, b, c, d}, {a_layout, b_layout, c_layout, d_layout});
    const std::array<const void*, 5> pointers{a, b, c, d, product.bias.data};
    for (std::size_t i = 0; i < pointers.size(); ++i) {
      require(is_aligned(pointers[i], algorithm->data[i]), "an operand less aligned than promised");
    }
    require(is_aligned(workspace, 256) && workspace_bytes >= algorithm->data[kWorkspace],
            "a workspace that is misaligned, or smaller than promised");
    if (controls().gpu_with_swapped_operands == current_gpu() && product.a.transposed) {
      product.a.layout = {product.a.layout.type, product.a.rows(), product.a.cols(),
                          product.a.rows()};
      product.a.transposed = false;
    }

    if (product.a.is_fp8()) ++observations().fp8_products[static_cast<int>(product.a_scales.mode)];

    const auto read = [](const void* scalar) { return *static_cast<const float*>(scalar); };
    enqueue(stream, [=, first = read(alpha), second = read(beta)] {
      require(is_on_device(workspace, workspace_bytes), "a workspace not within device memory");
      for (const View& view : {product.a, product.b, product.d}) {
        const auto* start = static_cast<std::byte*>(workspace);
        require(view.elements.data < start || view.elements.data >= start + workspace_bytes,
                "an operand within the workspace");
      }
      std::fill_n(static_cast<std::byte*>(workspace), std::min<std::size_t>(workspace_bytes, 4096),
                  kGarbage);
      product.run(first, second);
      return true;
    });
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

}  // namespace troupe::emulation
