// The arithmetic that both back ends share. `Real` is float or a SIMD vector of floats; a vector
// type brings its own `exp_of`, `sqrt_of`, `quotient` and `if_less`.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/portable.h"
#include "core/random.h"

namespace troupe::compute {

TROUPE_PORTABLE float sqrt_of(float x) { return sqrtf(x); }

TROUPE_PORTABLE float if_less(float a, float b, float yes, float no) { return a < b ? yes : no; }

#ifdef __CUDA_ARCH__
TROUPE_PORTABLE float exp_of(float x) { return __expf(x); }
/// Division that may be off by a few units in the last place.
TROUPE_PORTABLE float quotient(float a, float b) { return __fdividef(a, b); }
#else
TROUPE_PORTABLE float exp_of(float x) { return expf(x); }
TROUPE_PORTABLE float quotient(float a, float b) { return a / b; }
#endif

// ---- Activations

enum class Activation : std::uint8_t { kGelu, kRelu, kSilu, kIdentity };

template <class Real>
TROUPE_PORTABLE Real sigmoid(Real x) {
  return quotient(Real(1.0F), Real(1.0F) + exp_of(-x));
}

/// GELU in its tanh form, which equals x * sigmoid(kLinear * x + kCubic * x^3).
struct Gelu {
  static constexpr float kLinear = 1.5957691216F;  // 2 * sqrt(2 / pi)
  static constexpr float kCubic = kLinear * 0.044715F;

  template <class Real>
  TROUPE_PORTABLE static Real value(Real x) {
    return x * sigmoid(x * (Real(kLinear) + Real(kCubic) * (x * x)));
  }

  template <class Real>
  TROUPE_PORTABLE static Real slope(Real x) {
    const Real square = x * x;
    const Real gate = sigmoid(x * (Real(kLinear) + Real(kCubic) * square));
    return gate + gate * (Real(1.0F) - gate) * x * (Real(kLinear) + Real(3 * kCubic) * square);
  }
};

/// Keeps NaN, so that a fault stays visible.
struct Relu {
  template <class Real>
  TROUPE_PORTABLE static Real value(Real x) {
    return if_less(x, Real(0.0F), Real(0.0F), x);
  }

  template <class Real>
  TROUPE_PORTABLE static Real slope(Real x) {
    return if_less(Real(0.0F), x, Real(1.0F), Real(0.0F));
  }
};

struct Silu {
  template <class Real>
  TROUPE_PORTABLE static Real value(Real x) {
    return x * sigmoid(x);
  }

  template <class Real>
  TROUPE_PORTABLE static Real slope(Real x) {
    const Real gate = sigmoid(x);
    return gate + gate * (Real(1.0F) - gate) * x;
  }
};

struct Identity {
  template <class Real>
  TROUPE_PORTABLE static Real value(Real x) {
    return x;
  }

  template <class Real>
  TROUPE_PORTABLE static Real slope(Real /*x*/) {
    return Real(1.0F);
  }
};

/// Calls `body(Function{})` with the struct above that `kind` stands for.
template <class Body>
void with_activation(Activation kind, const Body& body) {
  switch (kind) {
    case Activation::kGelu:
      return body(Gelu{});
    case Activation::kRelu:
      return body(Relu{});
    case Activation::kSilu:
      return body(Silu{});
    case Activation::kIdentity:
      return body(Identity{});
  }
}

// ---- The LSTM cell

template <class Real>
TROUPE_PORTABLE Real tanh_of(Real x) {
  return Real(2.0F) * sigmoid(x + x) - Real(1.0F);
}

/// In the order of their columns.
template <class Real>
struct LstmGates {
  Real input;
  Real forget;
  Real candidate;
  Real output;

  [[nodiscard]] TROUPE_PORTABLE LstmGates activated() const {
    return {sigmoid(input), sigmoid(forget), tanh_of(candidate), sigmoid(output)};
  }

  // The rest is for activated gates.

  [[nodiscard]] TROUPE_PORTABLE Real cell(Real cell_before) const {
    return forget * cell_before + input * candidate;
  }
  [[nodiscard]] TROUPE_PORTABLE Real hidden(Real new_cell) const {
    return output * tanh_of(new_cell);
  }

  /// The gradient of the gates before their activation. Turns `d_cell` into that of `cell_before`.
  TROUPE_PORTABLE LstmGates backward(Real cell_before, Real d_hidden, Real& d_cell) const {
    const Real one(1.0F);
    const Real squashed = tanh_of(cell(cell_before));
    const Real d_new_cell = d_cell + d_hidden * output * (one - squashed * squashed);
    d_cell = d_new_cell * forget;
    return {d_new_cell * candidate * input * (one - input), d_cell * cell_before * (one - forget),
            d_new_cell * input * (one - candidate * candidate),
            d_hidden * squashed * output * (one - output)};
  }
};

// ---- Relative positions

/// Sorts the distances between a query and a key into the rows of a table.
struct RelativeBuckets {
  static constexpr int kMost = 128;

  /// Keys after the query have `count` rows of their own, after the others. Otherwise they count as
  /// at distance 0.
  bool bidirectional = false;
  int count = 0;
  /// The least distance in each bucket, rising from 0.
  std::int32_t starts[kMost] = {};  // NOLINT(*-avoid-c-arrays): device code cannot use std::array.

  [[nodiscard]] TROUPE_PORTABLE int row(std::int64_t key_minus_query) const {
    const bool ahead = key_minus_query > 0;
    if (ahead && !bidirectional) return 0;
    const std::int64_t distance = ahead ? key_minus_query : -key_minus_query;
    int bucket = count - 1;
    while (starts[bucket] > distance) --bucket;
    return ahead ? count + bucket : bucket;
  }
};

// ---- 8-bit operands

/// The factor that takes a line's 8-bit numbers back to its values, given their greatest magnitude.
/// A value is stored as `value * (1 / scale)`, rounded once, to nearest. A peak that is not finite
/// gives a scale that is not, which spoils every product with that line, as it would in bf16.
struct LineScale {
  /// Keeps the inverse finite.
  static constexpr float kLeastPeak = 1e-30F;

  template <class Real>
  TROUPE_PORTABLE static Real of_int8(Real peak) {
    return floored(peak) * Real(1.0F / 127);
  }

  /// For E4M3. It is a power of two, which costs a floating-point format no precision.
  TROUPE_PORTABLE static float of_fp8(float peak) {
    if (peak * 0 != 0) return peak * 0;
    int exponent = 0;
    const float fraction = frexpf(floored(peak), &exponent);
    return ldexpf(1, fraction <= 448.0F / 512 ? exponent - 9 : exponent - 8);
  }

 private:
  template <class Real>
  TROUPE_PORTABLE static Real floored(Real peak) {
    return if_less(peak, Real(kLeastPeak), Real(kLeastPeak), peak);
  }
};

// ---- Label smoothing

/// The distribution that a prediction is scored against.
struct SoftTarget {
  /// Shares `smoothing` evenly among the classes other than the target.
  TROUPE_PORTABLE SoftTarget(float smoothing, std::int64_t classes)
      : on(1 - smoothing),
        off(smoothing > 0 ? smoothing / static_cast<float>(classes - 1) : 0),
        entropy(smoothing > 0 ? -(on * logf(on) + smoothing * logf(off)) : 0) {}

  /// The cross-entropy less this distribution's own entropy. All three are taken after subtracting
  /// the same number from every logit, and `logit_sum` matters only with smoothing.
  [[nodiscard]] TROUPE_PORTABLE float loss(float log_sum_exp, float target_logit,
                                           float logit_sum) const {
    if (off == 0) return log_sum_exp - target_logit;
    return log_sum_exp - (on - off) * target_logit - off * logit_sum - entropy;
  }

  float on;
  float off;
  float entropy;
};

// ---- Dropout

/// What makes one micro-batch's dropout differ from another's. Lives on the device.
struct DropoutSeed {
  /// Derived from the run's seed and the step.
  RandomKey key;
  /// The index of the micro-batch's first token in the global batch.
  std::int64_t first_token = 0;
};

/// One place in a model where values are dropped.
///
/// Column `c` of a token's row is kept when `row_key(token).bits(c) >= threshold()`. Attention
/// uses `row_key(query).fork(head)`, with the key's index in its segment as the column.
struct Dropout {
  /// 0 turns dropout off, and `seed` may then be null.
  float rate = 0;
  std::uint32_t site = 0;
  const DropoutSeed* seed = nullptr;

  [[nodiscard]] TROUPE_PORTABLE bool active() const { return rate > 0; }
  [[nodiscard]] TROUPE_PORTABLE float kept_scale() const { return 1.0F / (1.0F - rate); }
  [[nodiscard]] TROUPE_PORTABLE std::uint32_t threshold() const {
    return static_cast<std::uint32_t>(rate * 4294967296.0F);
  }
  [[nodiscard]] TROUPE_PORTABLE RandomKey row_key(std::int64_t token) const {
    return seed->key.fork(site).fork(static_cast<std::uint64_t>(seed->first_token + token));
  }
};

// ---- The update

/// The sums that ranks add up once a step. Every field is a double, so that it is one all-reduce.
struct StepTotals {
  static constexpr int kVotes = 8;

  /// Of weight * cross-entropy, and of the weights, over all targets.
  double loss = 0;
  double weight = 0;
  /// Of the squared gradient of the summed loss.
  double gradient_squares = 0;
  /// The caller's own numbers, which ride along.
  double votes[kVotes] = {};  // NOLINT(*-avoid-c-arrays): device code cannot use std::array.
};

struct AdamWSettings {
  float beta1 = 0.9F;
  float beta2 = 0.95F;
  float eps = 1e-8F;
  /// Applies to matrices only, not to biases or norm gains.
  float weight_decay = 0.1F;
  /// The bound on the norm of the mean gradient; 0 is off.
  float clip = 1.0F;
};

/// Lives on the device. The host sets `learning_rate`; `plan_update` fills in the rest.
struct UpdatePlan {
  float learning_rate = 0;
  /// Turns the gradient of the summed loss into the clipped gradient of the mean loss.
  float gradient_scale = 0;
  /// The norm of the mean gradient before clipping.
  float gradient_norm = 0;
  /// Adam's bias corrections: 1 / (1 - beta1^t) and 1 / sqrt(1 - beta2^t).
  float first_correction = 0;
  float second_correction = 0;
  /// Not 0 when the update must change nothing: no targets, or a non-finite loss or gradient.
  std::int32_t skip = 0;
  /// Set, and never cleared, by an update that left a non-finite weight or moment on this rank.
  std::int32_t wrote_non_finite = 0;
  /// The number of updates applied so far. Skipped steps do not count.
  std::int64_t updates = 0;
};

TROUPE_PORTABLE void plan_update(const StepTotals& totals, const AdamWSettings& settings,
                                 UpdatePlan& plan) {
  const bool has_targets = totals.weight > 0;
  const double norm = has_targets ? sqrt(totals.gradient_squares) / totals.weight : 0;
  plan.gradient_norm = static_cast<float>(norm);
  // x * 0 is 0 for a finite x, and NaN for any other.
  const bool finite = (totals.loss + totals.gradient_squares) * 0 == 0;
  plan.skip = has_targets && finite ? 0 : 1;
  if (plan.skip != 0) return;

  const double shrink = settings.clip > 0 ? fmin(1.0, settings.clip / (norm + 1e-6)) : 1.0;
  plan.gradient_scale = static_cast<float>(shrink / totals.weight);
  const auto count = static_cast<double>(++plan.updates);
  plan.first_correction = static_cast<float>(1 / (1 - pow(double{settings.beta1}, count)));
  plan.second_correction = static_cast<float>(1 / sqrt(1 - pow(double{settings.beta2}, count)));
}

template <class Real>
struct AdamWState {
  Real weight;
  Real first_moment;
  Real second_moment;
};

/// `gradient` is that of the summed loss.
template <class Real>
TROUPE_PORTABLE AdamWState<Real> adamw_step(const AdamWState<Real>& old, Real gradient,
                                            const AdamWSettings& settings, const UpdatePlan& plan) {
  const Real g = gradient * Real(plan.gradient_scale);
  const Real m = Real(settings.beta1) * old.first_moment + Real(1 - settings.beta1) * g;
  const Real v = Real(settings.beta2) * old.second_moment + Real(1 - settings.beta2) * (g * g);
  const Real change = quotient(Real(plan.learning_rate * plan.first_correction) * m,
                               sqrt_of(v) * Real(plan.second_correction) + Real(settings.eps));
  return {old.weight * Real(1 - plan.learning_rate * settings.weight_decay) - change, m, v};
}

}  // namespace troupe::compute
