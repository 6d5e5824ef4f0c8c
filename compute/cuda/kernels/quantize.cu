// Makes the operands of fp8 products, and scales the products that cuBLASLt cannot.
#include "compute/cuda/kernels/sweep.cuh"

namespace troupe::compute::cuda {
namespace {

template <int N>
struct Read : SweepWork<Matrix, Bfloat16, N> {
  static constexpr int kResidentBlocks = 3;
  using Inputs = Pack<Bfloat16, N>;

  __device__ __forceinline__ static Inputs load_inputs(const Matrix& in, std::int64_t row,
                                                       int col) {
    return load_pack<N>(element<Bfloat16>(in, row, col));
  }

  template <class Take>
  __device__ __forceinline__ static void make(const Matrix& /*in*/, const Inputs& inputs,
                                              std::int64_t /*row*/, int col, Take take) {
    take(col, inputs);
  }
};

// ---- Columns: a block transposes a tile that is a cache line wide both before and after. A thread
// loads eight columns of four rows, which make a word of each of eight lines.

constexpr int kTileRows = Fp8Lines::kMultiple;
constexpr int kTileCols = 64;
constexpr int kLinePacks = kTileRows / kPackBytes;
static_assert(kTileRows / 4 * (kTileCols / kOctet) == kBlock && kLinePacks == kTileCols / kOctet);

struct TransposeParams {
  Matrix in;
  const float* peaks;
  Fp8Lines out;
};

struct TransposeShared {
  /// Pack p of line l is at p ^ (l / 8), so that neither writing nor reading has bank conflicts.
  Fp8Pack lines[kTileCols][kLinePacks];
  float inverse_scales[kTileCols];
};

template <int N>
__global__ void __launch_bounds__(kBlock) quantize_columns_kernel(TransposeParams params) {
  const auto thread = static_cast<int>(threadIdx.x);
  const auto first_col = static_cast<int>(blockIdx.x * kTileCols);
  const auto first_row = static_cast<int>(blockIdx.y * kTileRows);
  const int octet = thread % kLinePacks;
  const int word = thread / kLinePacks;
  Pack<Bfloat16, kOctet> packs[4] = {};
  TROUPE_UNROLL
  for (int r = 0; r < 4; ++r) {
    const int row = first_row + 4 * word + r;
    if (row < params.in.rows) packs[r] = load_octet<N>(params.in, row, first_col + octet * kOctet);
  }

  auto& shared = shared_as<TransposeShared>();
  if (thread < kTileCols) {
    const bool is_real = first_col + thread < params.out.count;
    const float scale = is_real ? LineScale::of_fp8(params.peaks[first_col + thread]) : 1;
    if (is_real && first_row == 0) params.out.scales[first_col + thread] = scale;
    shared.inverse_scales[thread] = inverse_of_scale(scale);
  }
  __syncthreads();

  const Floats<kOctet> inverse = load<kOctet>(shared.inverse_scales + octet * kOctet);
  Floats<kOctet> x[4];
  TROUPE_UNROLL
  for (int r = 0; r < 4; ++r) {
    x[r] = unpack(packs[r]);
    x[r] *= inverse;
  }
  TROUPE_UNROLL
  for (int i = 0; i < kOctet; ++i) {
    shared.lines[octet * kOctet + i][(word / 4) ^ octet].words[word % 4] =
        round_to_fp8(x[0].at[i], x[1].at[i], x[2].at[i], x[3].at[i]);
  }
  __syncthreads();

  TROUPE_UNROLL
  for (int turn = 0; turn < kTileCols * kLinePacks / kBlock; ++turn) {
    const int line = (turn * kBlock + thread) / kLinePacks;
    const int pack = thread % kLinePacks;
    if (first_col + line >= params.out.count) continue;
    std::uint8_t* values = params.out.values + std::int64_t{first_col + line} * params.out.depth;
    store_pack(values + first_row + pack * kPackBytes, shared.lines[line][pack ^ (line / kOctet)]);
  }
}

// ---- Block scales, in cuBLASLt's layout: tiles of 128 lines by 4 blocks, in row-major order. In a
// tile, line l's four exponents are the word l % 32 * 4 + l / 32.

__global__ void __launch_bounds__(kBlock) spread_scales_kernel(Fp8Lines lines) {
  const std::int64_t tile = thread_number() / kWarp;
  const int tiles_across = lines.depth / Fp8Lines::kMultiple;
  const std::int64_t first_line = tile / tiles_across * Fp8Lines::kMultiple;
  if (first_line >= lines.count) return;
  Fp8Pack exponents;
  TROUPE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const std::int64_t line = first_line + i * kWarp + lane();
    const std::uint32_t bits = line < lines.count ? __float_as_uint(lines.scales[line]) : 0;
    exponents.words[i] = (bits >> 23U & 0xFFU) * 0x01010101U;
  }
  store_pack(lines.block_scales + thread_number() * kPackBytes, exponents);
}

template <class T>
__global__ void __launch_bounds__(kBlock) scale_product_kernel(UnscaledProduct product) {
  const auto [row, col] = own_cell<1>(product.out.cols);
  if (row >= product.out.rows) return;
  T* out = element<T>(product.out, row, col);
  const float value =
      *element<float>(product.sums, row, col) * product.row_scales[row] * product.col_scales[col];
  store_one(out, value + (product.accumulate ? load_one(out) : 0) +
                     load_optional<1, T>(product.bias, 0, col).at[0]);
}

}  // namespace

void take_byproducts(const Queue& queue, const Matrix& in, const Byproducts& out) {
  if (!out.rows) return fold_columns(queue, in, out);
  (rows_are_packs({in}) ? sweep<Read<kOctet>> : sweep<Read<1>>)(queue, in, in, out);
}

void quantize_columns(const Queue& queue, const Matrix& in, const float* peaks,
                      const Quantized& out) {
  launch(queue, rows_are_packs({in}) ? quantize_columns_kernel<kOctet> : quantize_columns_kernel<1>,
         {.blocks = ceil_div(in.cols, kTileCols),
          .shared_bytes = sizeof(TransposeShared),
          .layers = ceil_div(in.rows, kTileRows)},
         {in, peaks, Fp8Lines::of(out)});
}

void spread_scales(const Queue& queue, const Fp8Lines& lines) {
  const std::int64_t tiles =
      ceil_div(lines.count, Fp8Lines::kMultiple) * (lines.depth / Fp8Lines::kMultiple);
  launch(queue, spread_scales_kernel, thread_per_item(tiles * kWarp), lines);
}

void scale_product(const Queue& queue, const UnscaledProduct& product) {
  with_type(product.out.dtype, [&]<class T>(T) {
    launch(queue, scale_product_kernel<T>, thread_per_item(product.out.size()), product);
  });
}

}  // namespace troupe::compute::cuda
