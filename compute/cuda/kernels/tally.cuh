// Takes a result's byproducts inside the kernel that makes it. Each block goes through many bands
// of rows, and each of its threads keeps to the same columns. A column's sum and peak so far are in
// shared memory, which leaves the kernel its registers whatever the width.
#pragma once

#include <algorithm>
#include <vector>

#include "compute/cuda/kernels/cells.cuh"
#include "compute/cuda/kernels/fp8.cuh"

namespace troupe::compute::cuda {

/// The most rows in a band.
constexpr int kBandRows = 4;

/// The bits of each warp's peak of each row. Two sets, used in turn, so that one barrier a band is
/// enough. The columns' sums follow it, and then their peaks.
struct alignas(kPackBytes) TallyShared {
  std::uint32_t row_peaks[2][kBandRows][kWarp];
};

struct TallyParams {
  Matrix result;
  Fp8Lines rows;
  /// Both fp32 and optional, with a row for each block along x.
  Matrix sums;
  Matrix peaks;
};

/// One thread's part. All of a block's threads call `finish_band` together.
template <class T, int N, int Rows>
class Tally {
  static_assert(Rows <= kBandRows);
  static constexpr bool kIsBf16 = std::is_same_v<T, Bfloat16>;

 public:
  __device__ __forceinline__ Tally(const TallyParams& params, void* shared)
      : params_(params), shared_(static_cast<TallyShared*>(shared)) {}

  __device__ __forceinline__ void start_columns(int col) const {
    if (has_sums()) store(sums() + col, Floats<N>{});
    if (has_peaks()) store_pack(peaks() + col, Pack<T, N>{});
  }

  /// `r` counts within the band, and must be a constant once loops are unrolled.
  __device__ __forceinline__ void add(int r, int col, const Pack<T, N>& pack) {
    if (has_sums()) {
      Floats<N> values = load<N>(sums() + col);
      values += unpack(pack);
      store(sums() + col, values);
    }
    if (has_peaks()) {
      Pack<T, N> highest = load_pack<N>(peaks() + col);
      TROUPE_UNROLL
      for (int i = 0; i < (N + 1) / 2; ++i) {
        highest.words[i] = raise_peaks(highest.words[i], pack.words[i]);
      }
      store_pack(peaks() + col, highest);
    }
    if (!has_rows()) return;
    TROUPE_UNROLL
    for (const std::uint32_t word : pack.words) row_peaks_[r] = raise_peaks(row_peaks_[r], word);
  }

  /// Quantizes the rows that the block has just written, which it reads back from the cache.
  __device__ __forceinline__ void finish_band(std::int64_t first) {
    if (!has_rows()) return;
    auto& by_warp = shared_->row_peaks[turn_];
    turn_ ^= 1;
    TROUPE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const std::uint32_t both = raise_peaks(row_peaks_[r], row_peaks_[r] << 16U);
      const std::uint32_t peak = __reduce_max_sync(kWholeWarp, both & 0xFFFF0000U);
      if (lane() == 0) by_warp[r][warp()] = peak;
      row_peaks_[r] = 0;
    }
    __syncthreads();

    TROUPE_NO_UNROLL
    for (int task = warp(); task / Rows * kPiece < params_.rows.depth; task += warp_count()) {
      const int r = task % Rows;
      if (first + r >= params_.result.rows) continue;
      const std::uint32_t peak =
          __reduce_max_sync(kWholeWarp, lane() < warp_count() ? by_warp[r][lane()] : 0);
      quantize_piece(first + r, task / Rows * kPiece + lane() * kPackBytes,
                     LineScale::of_fp8(__uint_as_float(peak)));
    }
  }

  __device__ __forceinline__ void finish_columns(int col) const {
    if (has_sums()) store(element<float>(params_.sums, blockIdx.x, col), load<N>(sums() + col));
    if (has_peaks()) store(element<float>(params_.peaks, blockIdx.x, col), load<N>(peaks() + col));
  }

 private:
  /// A warp quantizes a piece of a row at a time, with all of its loads in flight together.
  static constexpr int kPiecePacks = 2;
  static constexpr int kPiece = kPiecePacks * kWarp * kPackBytes;

  [[nodiscard]] __device__ __forceinline__ bool has_sums() const {
    return params_.sums.data != nullptr;
  }
  [[nodiscard]] __device__ __forceinline__ bool has_peaks() const {
    return kIsBf16 && params_.peaks.data != nullptr;
  }
  [[nodiscard]] __device__ __forceinline__ bool has_rows() const {
    return kIsBf16 && params_.rows.values != nullptr;
  }
  [[nodiscard]] __device__ __forceinline__ float* sums() const {
    return reinterpret_cast<float*>(shared_ + 1);
  }
  [[nodiscard]] __device__ __forceinline__ T* peaks() const {
    return reinterpret_cast<T*>(sums() + static_cast<int>(params_.sums.cols));
  }

  __device__ __forceinline__ void quantize_piece(std::int64_t row, int own_col, float scale) const {
    Pack<Bfloat16, kOctet> octets[kPiecePacks][2];
    TROUPE_UNROLL
    for (int p = 0; p < 2 * kPiecePacks; ++p) {
      octets[p / 2][p % 2] =
          load_octet<N>(params_.result, row, own_col + p / 2 * kWarp * kPackBytes + p % 2 * kOctet);
    }
    if (own_col == 0) params_.rows.scales[row] = scale;
    TROUPE_UNROLL
    for (int p = 0; p < kPiecePacks; ++p) {
      const int col = own_col + p * kWarp * kPackBytes;
      if (col >= params_.rows.depth) continue;
      Fp8Pack numbers;
      TROUPE_UNROLL
      for (int half = 0; half < 2; ++half) {
        Floats<kOctet> x = unpack(octets[p][half]);
        x *= inverse_of_scale(scale);
        numbers.words[2 * half] = round_to_fp8(x.at[0], x.at[1], x.at[2], x.at[3]);
        numbers.words[2 * half + 1] = round_to_fp8(x.at[4], x.at[5], x.at[6], x.at[7]);
      }
      store_pack(params_.rows.values + row * params_.rows.depth + col, numbers);
    }
  }

  const TallyParams& params_;
  TallyShared* shared_;
  /// Each holds two bf16 values.
  std::uint32_t row_peaks_[Rows] = {};
  int turn_ = 0;
};

/// The host's part.
class TallyPlan {
 public:
  /// Rows can be quantized only by blocks that have them whole.
  TallyPlan(const Queue& queue, const Matrix& result, const Byproducts& wanted,
            bool has_whole_rows = true)
      : queue_(queue), result_(result), fused_(wanted) {
    // With room left for the kernel's own needs.
    if (shared_bytes() > queue.shared_bytes - 4096) {
      std::swap(fused_.column_sums, left_over_.column_sums);
      std::swap(fused_.column_peaks, left_over_.column_peaks);
    }
    if (!has_whole_rows) std::swap(fused_.rows, left_over_.rows);
  }

  [[nodiscard]] std::size_t shared_bytes() const {
    return sizeof(TallyShared) +
           result_.cols * ((has_sums() ? sizeof(float) : 0) + (has_peaks() ? sizeof(Bfloat16) : 0));
  }
  /// Each block then costs a row of partial results.
  [[nodiscard]] bool takes_columns() const { return has_sums() || has_peaks(); }

  /// Scratch for `blocks` rows of partial results. Each of the kernel's `own_sums` gets some too.
  TallyParams prepare(std::int64_t blocks, std::initializer_list<GradientSum> own_sums = {}) {
    const std::int64_t cols = result_.cols;
    const auto row_of = [&](float* values) {
      return Matrix::dense(values, DType::kFloat32, 1, cols);
    };
    for (const GradientSum& sum : own_sums) {
      if (sum.values) folds_.push_back({.out = sum});
    }
    if (has_sums()) folds_.push_back({.out = {row_of(fused_.column_sums)}});
    if (has_peaks()) folds_.push_back({.out = {row_of(fused_.column_peaks)}, .peaks = true});
    if (!folds_.empty()) {
      const Matrix all = scratch_matrix(queue_, blocks * std::ssize(folds_), cols);
      for (int i = 0; i < std::ssize(folds_); ++i)
        folds_[i].in = all.slice_rows(i * blocks, blocks);
    }
    return {result_, Fp8Lines::of(fused_.rows), partials_of(fused_.column_sums),
            partials_of(fused_.column_peaks)};
  }

  /// Absent if `total` is null.
  [[nodiscard]] Matrix partials_of(const void* total) const {
    for (const Fold& fold : folds_) {
      if (fold.out.values.data == total) return fold.in;
    }
    return {};
  }

  /// After the kernel.
  void finish() const {
    if (!folds_.empty()) fold_few_rows(queue_, folds_);
    if (left_over_.rows) take_byproducts(queue_, result_, {.rows = left_over_.rows});
    fold_columns(queue_, result_, left_over_);
  }

 private:
  [[nodiscard]] bool has_sums() const { return fused_.column_sums != nullptr; }
  [[nodiscard]] bool has_peaks() const { return fused_.column_peaks != nullptr; }

  const Queue& queue_;
  Matrix result_;
  Byproducts fused_;
  /// What takes a pass of its own.
  Byproducts left_over_;
  std::vector<Fold> folds_;
};

/// At most `resident` blocks, which all take nearly as many of the bands.
inline std::int64_t blocks_for_bands(std::int64_t bands, std::int64_t resident) {
  return ceil_div(bands, ceil_div(bands, resident));
}

}  // namespace troupe::compute::cuda
