// Workbench, which the probes make their operands with.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "compute/device_probes.h"
#include "core/bfloat16.h"

namespace troupe::compute {

Matrix Workbench::input(std::int64_t rows, std::int64_t cols, float bound) {
  return place_input(draw(rows * cols, bound), rows, cols);
}

Matrix Workbench::coarse_input(std::int64_t rows, std::int64_t cols) {
  std::vector<float> values = draw(rows * cols, 8);
  for (float& value : values) value = std::round(value) / 8;
  return place_input(values, rows, cols);
}

Matrix Workbench::place_input(const std::vector<float>& values, std::int64_t rows,
                              std::int64_t cols) {
  if (storage_ == DType::kFloat32) return Matrix::dense(place(values), storage_, rows, cols);
  std::vector<Bfloat16> narrow(values.size());
  std::ranges::transform(values, narrow.begin(), Bfloat16::from);
  return Matrix::dense(place(narrow), storage_, rows, cols);
}

Matrix Workbench::input_fp32(std::int64_t rows, std::int64_t cols) {
  return Matrix::dense(place(draw(rows * cols, 1)), DType::kFloat32, rows, cols);
}

Matrix Workbench::output(std::int64_t rows, std::int64_t cols) {
  return Matrix::dense(allocate(rows * cols * size_of(storage_)), storage_, rows, cols);
}

Matrix Workbench::output_fp32(std::int64_t rows, std::int64_t cols) {
  return Matrix::dense(allocate(rows * cols * sizeof(float)), DType::kFloat32, rows, cols);
}

Quantized Workbench::quantized(std::int64_t lines, std::int64_t depth, bool is_right) {
  Quantized operand{nullptr, lines, depth, is_right};
  operand.data = static_cast<std::byte*>(allocate(operand.bytes()));
  return operand;
}

Byproducts Workbench::byproducts(const Matrix& matrix, bool is_right) {
  return {.column_peaks = output_fp32(1, matrix.cols).as<float>(),
          .rows = quantized(matrix.rows, matrix.cols, is_right)};
}

Indices Workbench::indices(std::int64_t count, std::int64_t limit) {
  const RandomKey key = key_from_seed(draws_++);
  std::vector<std::int32_t> ids(count);
  for (std::uint32_t i = 0; i < count; ++i) {
    ids[i] = static_cast<std::int32_t>(i % 2 == 0 ? limit / 2 : key.bits(i) % limit);
  }
  std::vector<std::int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::int32_t at) { return std::pair(ids[at], at); });
  return {place(ids), place(order), count};
}

Dropout Workbench::dropout() {
  return {.rate = 0.25F,
          .site = 3,
          .seed = place<DropoutSeed>({{.key = key_from_seed(5), .first_token = 11}})};
}

AttentionArgs Workbench::self_attention(const ProbeSizes& sizes) {
  const std::int64_t key_width = sizes.key_heads * sizes.head_size;
  const Matrix packed = input(sizes.tokens(), sizes.width() + 2 * key_width, 2);
  std::vector<std::int32_t> offsets;
  for (std::int64_t i = 0; i <= sizes.sequences; ++i) {
    offsets.push_back(static_cast<std::int32_t>(i * sizes.length));
  }
  const Segments segments{place(offsets), sizes.sequences, sizes.length};
  return {.q = packed.slice_cols(0, sizes.width()),
          .k = packed.slice_cols(sizes.width(), key_width),
          .v = packed.slice_cols(sizes.width() + key_width, key_width),
          .query_segments = segments,
          .key_segments = segments,
          .heads = sizes.heads,
          .key_heads = sizes.key_heads,
          .scale = 1 / std::sqrt(static_cast<float>(sizes.head_size)),
          .causal = true,
          .out = output(sizes.tokens(), sizes.width()),
          .stats = output_fp32(sizes.tokens(), sizes.heads).as<float>()};
}

AttentionBackwardArgs Workbench::backward_of(const AttentionArgs& forward) {
  const Matrix d_packed = output(forward.q.rows, forward.q.stride);
  return {.forward = forward,
          .d_out = input(forward.out.rows, forward.out.cols),
          .d_q = d_packed.slice_cols(0, forward.q.cols),
          .d_k = d_packed.slice_cols(forward.q.cols, forward.k.cols),
          .d_v = d_packed.slice_cols(forward.q.cols + forward.k.cols, forward.v.cols),
          .d_bias = forward.bias ? output_fp32(forward.bias.rows, forward.bias.cols) : Matrix{}};
}

void Workbench::keep(const Matrix& matrix) {
  std::vector<float>& values = results_.emplace_back(matrix.size());
  if (matrix.dtype == DType::kFloat32) {
    backend_.download(std::as_writable_bytes(std::span(values)), matrix.data);
    return;
  }
  std::vector<Bfloat16> narrow(values.size());
  backend_.download(std::as_writable_bytes(std::span(narrow)), matrix.data);
  std::ranges::transform(narrow, values.begin(), &Bfloat16::to_float);
}

void Workbench::keep(const std::int32_t* numbers, std::int64_t count) {
  std::vector<std::int32_t> values(count);
  backend_.download(std::as_writable_bytes(std::span(values)), numbers);
  results_.emplace_back(values.begin(), values.end());
}

void Workbench::keep_whether_equal(const Matrix& a, const Matrix& b) {
  keep(a);
  keep(b);
  const std::vector<float> second = std::move(results_.back());
  results_.pop_back();
  results_.back() = {results_.back() == second ? 1.0F : 0.0F};
}

void* Workbench::allocate(std::size_t bytes) {
  return memory_.emplace_back(backend_.allocate(bytes)).get();
}

std::vector<float> Workbench::draw(std::int64_t count, float bound) {
  const RandomKey key = key_from_seed(draws_++);
  std::vector<float> values(count);
  for (std::uint32_t i = 0; i < count; ++i) {
    const float value = bound * (static_cast<float>(key.bits(i)) * 0x1p-31F - 1);
    values[i] = precision_ == DType::kFloat32 ? value : Bfloat16::from(value).to_float();
  }
  return values;
}

}  // namespace troupe::compute
