// The kernels that pass over memory once or a few times. Highway compiles this file once for each
// instruction set.
#include "compute/cpu/kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/kernels.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace troupe::compute::cpu::HWY_NAMESPACE {
namespace {

template <class From, class To>
TROUPE_KERNEL void convert(const Matrix& from, const Matrix& to, Range rows) {
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const From* in = row_of<From>(from, r);
    To* out = row_of<To>(to, r);
    for_vectors(0, from.cols, [&](int64_t i, auto n) { store(load(in + i, n), out + i, n); });
  }
}

template <class T>
void pack_panels(const MatmulArgs& args, Range pieces, float* packed) {
  const Panels panels(args);
  for (int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
    // Consecutive pieces follow the rows of `b`, so that it is read in long runs.
    const int64_t panel = args.transpose_b ? piece / panels.slabs : piece % panels.count;
    const int64_t slab = args.transpose_b ? piece % panels.slabs : piece / panels.count;
    const Range cols{panel * Panels::kCols, std::min((panel + 1) * Panels::kCols, args.out.cols)};
    const Range depth{slab * Panels::kDepth, std::min((slab + 1) * Panels::kDepth, panels.depth)};
    const Rows to{packed + (panel * panels.slabs + slab) * Panels::kPieceWords, Panels::kCols};
    const auto part = [&](Range r, Range c) {
      return Matrix{row_of<T>(args.b, r.begin) + c.begin, args.b.dtype, r.size(), c.size(),
                    args.b.stride};
    };
    if (args.transpose_b) {
      pack_transposed<T>(part(cols, depth), to);
    } else {
      pack_down<T>(part(depth, cols), Panels::kDepth, to);
    }
  }
}

template <class T>
TROUPE_KERNEL void add(const Matrix& a, const Matrix& b, const Matrix& out, Range part) {
  const T* x = a.as<T>();
  const T* y = b.as<T>();
  T* sum = out.as<T>();
  for_vectors(part.begin, part.end,
              [&](int64_t i, auto n) { store(load(x + i, n) + load(y + i, n), sum + i, n); });
}

template <class T>
TROUPE_KERNEL void finish_matmul(const MatmulArgs& args, const Matrix& product, Range rows) {
  const Floats scale(args.scale != nullptr ? *args.scale : 1.0F);
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const float* in = row_of<float>(product, r);
    T* out = row_of<T>(args.out, r);
    for_vectors(0, product.cols, [&](int64_t i, auto n) {
      Floats value = load(in + i, n) * scale;
      if (args.bias) value += load(args.bias.as<T>() + i, n);
      if (args.accumulate) value += load(out + i, n);
      store(value, out + i, n);
    });
  }
}

template <class T>
TROUPE_KERNEL void sum_rows(const Matrix& in, Range rows, float* sums) {
  const int64_t stride = in.stride;
  const auto add_rows = [&]<int64_t kCount>(const T* first) {
    for_vectors(0, in.cols, [&](int64_t i, auto n) {
      Floats sum = load(sums + i, n);
      for (int64_t r = 0; r < kCount; ++r) sum += load(first + r * stride + i, n);
      store(sum, sums + i, n);
    });
  };
  std::fill_n(sums, in.cols, 0.0F);
  int64_t r = rows.begin;
  for (; r + 4 <= rows.end; r += 4) add_rows.template operator()<4>(row_of<T>(in, r));
  for (; r < rows.end; ++r) add_rows.template operator()<1>(row_of<T>(in, r));
}

TROUPE_KERNEL double sum(const SumArgs& args, Range part) {
  // Short runs in fp32, added up in double, lose no accuracy however many values there are.
  constexpr int64_t kRun = 32 * kLanes;
  double total = 0;
  for (int64_t first = part.begin; first < part.end; first += kRun) {
    Floats run(0.0F);
    for_vectors(first, std::min(first + kRun, part.end), [&](int64_t i, auto n) {
      const Floats value = load(args.values + i, n);
      run += args.squares ? value * value : value;
    });
    total += sum_of_lanes(run);
  }
  return total;
}

template <class T>
TROUPE_KERNEL void embedding(const EmbeddingArgs& args, Range rows) {
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const T* first = row_of<T>(args.table, args.indices.ids[r]);
    const T* second =
        args.second_table ? row_of<T>(args.second_table, args.second_indices.ids[r]) : nullptr;
    T* out = row_of<T>(args.out, r);
    for_vectors(0, args.out.cols, [&](int64_t i, auto n) {
      const Floats value = load(first + i, n);
      store(second != nullptr ? value + load(second + i, n) : value, out + i, n);
    });
  }
}

template <class T>
TROUPE_KERNEL void embedding_backward(const EmbeddingBackwardArgs& args, Range part) {
  const Indices& indices = args.indices;
  const auto next_run = [&](int64_t at) {
    while (at > 0 && at < indices.count &&
           indices.ids[indices.order[at]] == indices.ids[indices.order[at - 1]]) {
      ++at;
    }
    return at;
  };
  for (int64_t at = next_run(part.begin), end = next_run(part.end); at < end; ++at) {
    const T* d_out = row_of<T>(args.d_out, indices.order[at]);
    auto* d_row = row_of<float>(args.d_table, indices.ids[indices.order[at]]);
    for_vectors(0, args.d_out.cols, [&](int64_t i, auto n) {
      store(load(d_row + i, n) + load(d_out + i, n), d_row + i, n);
    });
  }
}

// The norms take this many rows through each of their passes together. One short row alone would
// wait on the latency of its sums.
constexpr int64_t kNormRows = 8;

template <class T>
void add_norm_block(const AddNormArgs& args, Range rows) {
  const int64_t width = args.out.cols;
  const float per_column = 1 / static_cast<float>(width);
  const Dropout dropout = args.dropout;
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const T* residual = args.residual ? row_of<T>(args.residual, r) : nullptr;
    const T* update = row_of<T>(args.update, r);
    T* sum = row_of<T>(args.sum, r);
    const RandomKey key = dropout.active() ? dropout.row_key(r) : RandomKey{};
    Floats total(0.0F);
    for_vectors(0, width, [&](int64_t i, auto n) {
      Floats value = load(update + i, n);
      if (dropout.active()) value = value * dropout_factor(dropout, key, i);
      if (residual != nullptr) value += load(residual + i, n);
      store(value, sum + i, n);
      total += load(sum + i, n);
    });
    row_of<float>(args.stats, r)[0] = sum_of_lanes(total) * per_column;
  }
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const T* sum = row_of<T>(args.sum, r);
    auto* stats = row_of<float>(args.stats, r);
    const Floats mean(stats[0]);
    Floats squares(0.0F);
    for_vectors(0, width, [&](int64_t i, auto n) {
      const Floats centred = in_lanes(load(sum + i, n) - mean, n, 0);
      squares += centred * centred;
    });
    stats[1] = 1 / std::sqrt(sum_of_lanes(squares) * per_column + args.epsilon);
  }
  const T* gain = args.gain.as<T>();
  const T* bias = args.bias.as<T>();
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const T* sum = row_of<T>(args.sum, r);
    T* out = row_of<T>(args.out, r);
    const Floats mean(row_of<float>(args.stats, r)[0]);
    const Floats scale(row_of<float>(args.stats, r)[1]);
    for_vectors(0, width, [&](int64_t i, auto n) {
      store((load(sum + i, n) - mean) * scale * load(gain + i, n) + load(bias + i, n), out + i, n);
    });
  }
}

template <class T>
TROUPE_KERNEL void add_norm(const AddNormArgs& args, Range rows) {
  for (int64_t r = rows.begin; r < rows.end; r += kNormRows) {
    add_norm_block<T>(args, {r, std::min(r + kNormRows, rows.end)});
  }
}

template <class T>
void add_norm_backward_block(const AddNormBackwardArgs& args, Range rows, float* d_gain,
                             float* d_bias) {
  const int64_t width = args.sum.cols;
  const float per_column = 1 / static_cast<float>(width);
  const T* gain = args.gain.as<T>();
  // Per row: the means of the normalized row's gradient, and of that times the normalized row.
  std::array<std::array<float, 2>, kNormRows> means{};
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const T* sum = row_of<T>(args.sum, r);
    const T* d_out = row_of<T>(args.d_out, r);
    const Floats mean(row_of<float>(args.stats, r)[0]);
    const Floats scale(row_of<float>(args.stats, r)[1]);
    Floats plain(0.0F);
    Floats weighted(0.0F);
    for_vectors(0, width, [&](int64_t i, auto n) {
      const Floats normalized = (load(sum + i, n) - mean) * scale;
      const Floats d_y = load(d_out + i, n);
      const Floats d_normalized = d_y * load(gain + i, n);
      plain += d_normalized;
      weighted += d_normalized * normalized;
      store(load(d_gain + i, n) + d_y * normalized, d_gain + i, n);
      store(load(d_bias + i, n) + d_y, d_bias + i, n);
    });
    means[r - rows.begin] = {sum_of_lanes(plain) * per_column, sum_of_lanes(weighted) * per_column};
  }
  const Dropout dropout = args.dropout;
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    const T* sum = row_of<T>(args.sum, r);
    const T* d_out = row_of<T>(args.d_out, r);
    const T* d_sum = args.d_sum ? row_of<T>(args.d_sum, r) : nullptr;
    T* d_residual = row_of<T>(args.d_residual, r);
    T* d_update = dropout.active() ? row_of<T>(args.d_update, r) : nullptr;
    const RandomKey key = dropout.active() ? dropout.row_key(r) : RandomKey{};
    const Floats mean(row_of<float>(args.stats, r)[0]);
    const Floats scale(row_of<float>(args.stats, r)[1]);
    const Floats plain(means[r - rows.begin][0]);
    const Floats weighted = Floats(means[r - rows.begin][1]) * scale;
    for_vectors(0, width, [&](int64_t i, auto n) {
      const Floats d_normalized = load(d_out + i, n) * load(gain + i, n);
      Floats d_x = (d_normalized - plain - (load(sum + i, n) - mean) * weighted) * scale;
      if (d_sum != nullptr) d_x += load(d_sum + i, n);
      store(d_x, d_residual + i, n);
      if (d_update != nullptr) store(d_x * dropout_factor(dropout, key, i), d_update + i, n);
    });
  }
}

template <class T>
TROUPE_KERNEL void add_norm_backward(const AddNormBackwardArgs& args, Range rows, float* d_gain,
                                     float* d_bias) {
  std::fill_n(d_gain, args.sum.cols, 0.0F);
  std::fill_n(d_bias, args.sum.cols, 0.0F);
  for (int64_t r = rows.begin; r < rows.end; r += kNormRows) {
    add_norm_backward_block<T>(args, {r, std::min(r + kNormRows, rows.end)}, d_gain, d_bias);
  }
}

template <class T>
TROUPE_KERNEL void activation(const ActivationArgs& args, Range part) {
  const T* in = args.in.as<T>();
  T* out = args.out.as<T>();
  switch (args.kind) {
    default:
      for_vectors(part.begin, part.end,
                  [&](int64_t i, auto n) { store(Gelu::value(load(in + i, n)), out + i, n); });
  }
}

template <class T>
TROUPE_KERNEL void activation_backward(const ActivationBackwardArgs& args, Range part) {
  const T* in = args.in.as<T>();
  const T* d_out = args.d_out.as<T>();
  T* d_in = args.d_in.as<T>();
  switch (args.kind) {
    default:
      for_vectors(part.begin, part.end, [&](int64_t i, auto n) {
        store(load(d_out + i, n) * Gelu::slope(load(in + i, n)), d_in + i, n);
      });
  }
}

template <class T>
TROUPE_KERNEL void cross_entropy(const CrossEntropyArgs& args, Range rows, float* scratch) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    T* logits = row_of<T>(args.logits, r);
    Floats highest(kLowest);
    for_vectors(0, args.classes, [&](int64_t i, auto n) {
      highest = max_of(highest, in_lanes(load(logits + i, n), n, kLowest));
    });
    const float top = max_of_lanes(highest);
    Floats lane_sums(0.0F);
    for_vectors(0, args.classes, [&](int64_t i, auto n) {
      const Floats odds = in_lanes(exp_of(load(logits + i, n) - Floats(top)), n, 0);
      store(odds, scratch + i, n);
      lane_sums += odds;
    });
    const float total = sum_of_lanes(lane_sums);
    const float target_logit = to_float(logits[args.targets[r]]);
    args.losses[r] = args.weights[r] * (std::log(total) + (top - target_logit));
    if (!args.want_gradient) continue;

    scratch[args.targets[r]] -= total;
    const Floats scale(args.weights[r] / total);
    for_vectors(0, args.classes,
                [&](int64_t i, auto n) { store(load(scratch + i, n) * scale, logits + i, n); });
    std::fill(logits + args.classes, logits + args.logits.cols, T{});
  }
}

template <class T>
TROUPE_KERNEL bool adamw(const AdamWArgs& shared_args, Range part) {
  // Copies, so that the compiler knows that the stores below do not change them.
  const AdamWArgs args = shared_args;
  const UpdatePlan plan = *args.plan;
  T* rounded = args.rounded.as<T>();
  Floats probe(0.0F);
  for_vectors(part.begin, part.end, [&](int64_t i, auto n) {
    const AdamWState<Floats> next =
        adamw_step<Floats>({load(args.weights + i, n), load(args.first_moments + i, n),
                            load(args.second_moments + i, n)},
                           load(args.gradients + i, n), args.settings, plan);
    store(next.weight, args.weights + i, n);
    store(next.first_moment, args.first_moments + i, n);
    store(next.second_moment, args.second_moments + i, n);
    if (rounded != nullptr) store(next.weight, rounded + i, n);
    // x * 0 is NaN unless x is finite. A non-finite first moment shows in the weight.
    probe += in_lanes(next.weight * Floats(0.0F) + next.second_moment * Floats(0.0F), n, 0);
  });
  return sum_of_lanes(probe) == 0;
}

Kernels kernels_for(DType dtype) {
  return with_element_type(dtype, []<class T>(T /*element*/) {
    return Kernels{convert<T, float>,
                   convert<float, T>,
                   Words<T>::kPerWord == 2 ? pack_panels<T> : nullptr,
                   add<T>,
                   finish_matmul<T>,
                   sum_rows<T>,
                   sum,
                   embedding<T>,
                   embedding_backward<T>,
                   add_norm<T>,
                   add_norm_backward<T>,
                   activation<T>,
                   activation_backward<T>,
                   cross_entropy<T>,
                   adamw<T>};
  });
}

const char* target_name() {
  return HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET);
}

}  // namespace
}  // namespace troupe::compute::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::compute::cpu {

HWY_EXPORT(kernels_for);
HWY_EXPORT(target_name);

Kernels select_kernels(DType dtype) { return HWY_DYNAMIC_DISPATCH(kernels_for)(dtype); }

std::string selected_instruction_set() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace troupe::compute::cpu
#endif
