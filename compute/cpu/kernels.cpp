// The kernels that pass over memory once or a few times. Highway compiles this file once for each
// instruction set.
#include "compute/cpu/kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/kernels.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/simd-inl.h"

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
TROUPE_KERNEL void add(const Matrix& a, const Matrix& b, const Matrix& out, Range part) {
  const T* x = a.as<T>();
  const T* y = b.as<T>();
  T* sum = out.as<T>();
  for_vectors(part.begin, part.end,
              [&](int64_t i, auto n) { store(load(x + i, n) + load(y + i, n), sum + i, n); });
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
    const bool is_blank = args.indices.ids[r] == args.scaling.blank;
    const Floats scale(args.scaling.scale);
    for_vectors(0, args.out.cols, [&](int64_t i, auto n) {
      const Floats value = is_blank ? Floats(0.0F) : load(first + i, n) * scale;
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
    const std::int32_t id = indices.ids[indices.order[at]];
    if (id == args.scaling.blank) continue;
    const T* d_out = row_of<T>(args.d_out, indices.order[at]);
    auto* d_row = row_of<float>(args.d_table, id);
    const Floats scale(args.scaling.scale);
    for_vectors(0, args.d_out.cols, [&](int64_t i, auto n) {
      store(load(d_row + i, n) + load(d_out + i, n) * scale, d_row + i, n);
    });
  }
}

/// How many of the classes beat `target`.
template <class T>
std::int32_t rank_of(const T* logits, int64_t classes, int64_t target) {
  const Floats own(to_float(logits[target]));
  const Floats one(1.0F);
  const Floats zero(0.0F);
  Floats ahead = zero;
  for_vectors(0, target, [&](int64_t i, auto n) {
    ahead += in_lanes(if_less(load(logits + i, n), own, zero, one), n, 0);
  });
  for_vectors(target + 1, classes, [&](int64_t i, auto n) {
    ahead += in_lanes(if_less(own, load(logits + i, n), one, zero), n, 0);
  });
  return static_cast<std::int32_t>(sum_of_lanes(ahead));
}

template <class T>
TROUPE_KERNEL void cross_entropy(const CrossEntropyArgs& args, Range rows, float* scratch) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  const SoftTarget soft(args.smoothing, args.classes);
  for (int64_t r = rows.begin; r < rows.end; ++r) {
    T* logits = row_of<T>(args.logits, r);
    Floats highest(kLowest);
    for_vectors(0, args.classes, [&](int64_t i, auto n) {
      highest = max_of(highest, in_lanes(load(logits + i, n), n, kLowest));
    });
    const float top = max_of_lanes(highest);
    Floats lane_sums(0.0F);
    Floats logit_sums(0.0F);
    for_vectors(0, args.classes, [&](int64_t i, auto n) {
      const Floats logit = load(logits + i, n) - Floats(top);
      const Floats odds = in_lanes(exp_of(logit), n, 0);
      logit_sums += in_lanes(logit, n, 0);
      store(odds, scratch + i, n);
      lane_sums += odds;
    });
    const float total = sum_of_lanes(lane_sums);
    const float target_logit = to_float(logits[args.targets[r]]);
    args.losses[r] =
        args.weights[r] * soft.loss(std::log(total), target_logit - top, sum_of_lanes(logit_sums));
    if (args.ranks != nullptr) args.ranks[r] = rank_of(logits, args.classes, args.targets[r]);
    if (!args.want_gradient) continue;

    scratch[args.targets[r]] -= total * (soft.on - soft.off);
    const Floats even_share(total * soft.off);
    const Floats scale(args.weights[r] / total);
    for_vectors(0, args.classes, [&](int64_t i, auto n) {
      store((load(scratch + i, n) - even_share) * scale, logits + i, n);
    });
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
    return Kernels{convert<T, float>, convert<float, T>,     add<T>,           sum_rows<T>, sum,
                   embedding<T>,      embedding_backward<T>, cross_entropy<T>, adamw<T>};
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
