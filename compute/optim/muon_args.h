// The operands and the arithmetic of Muon's kernels, for both back ends. They lie between the
// matrix products of compute/optim/newton_schulz.h. All matrices are dense, and "working" ones are
// fp32 or bf16.
#pragma once

#include <cmath>
#include <cstdint>
#include <variant>

#include "compute/formulas.h"
#include "compute/matrix.h"

namespace troupe::compute {

/// Advances the momentum of some rows, and writes their Nesterov direction. Does nothing if
/// `plan->skip` is set.
struct MuonDirection {
  /// Both fp32. The gradient is that of the summed loss.
  Matrix gradients;
  Matrix momentum;
  /// Working.
  Matrix direction;
  float decay = 0;
  const UpdatePlan* plan = nullptr;

  /// Gives the next momentum from the old one, and the direction from the next one.
  [[nodiscard]] TROUPE_PORTABLE float blend(float mean, float gradient) const {
    return decay * mean + (1 - decay) * gradient;
  }
};

/// Turns the Gram matrix of X into that of X / |X|, where the Frobenius norm |X| is the root of its
/// trace. That spares two passes over X.
struct MuonNormalization {
  /// Square: fp32, and working.
  Matrix raw;
  Matrix gram;
  /// Receives 1 / |X|.
  float* inverse_norm = nullptr;

  /// Bounded, so that a direction of zeros stays zero.
  [[nodiscard]] static TROUPE_PORTABLE float inverse_norm_of(double trace) {
    constexpr double kLeastNorm = 1e-7;
    return static_cast<float>(1 / fmax(sqrt(trace), kLeastNorm));
  }
};

/// factor = scale * (a I + b gram + c gram^2), with the coefficients of Jordan et al. (2024).
struct MuonFactor {
  /// Square: working, fp32 and working.
  Matrix gram;
  Matrix gram_squared;
  Matrix factor;
  /// Optional.
  const float* scale = nullptr;

  [[nodiscard]] static TROUPE_PORTABLE float element(bool on_diagonal, float of_gram,
                                                     float of_square) {
    return (on_diagonal ? 3.4445F : 0.0F) - 4.7750F * of_gram + 2.0315F * of_square;
  }
};

/// Decays some rows of weights, and moves them against their direction. Does nothing if
/// `plan->skip` is set. Sets `plan->wrote_non_finite` if a weight is not finite, as one is after a
/// momentum that is not.
struct MuonMove {
  /// Working.
  Matrix direction;
  /// fp32.
  Matrix weights;
  /// Optional: receives the new weights in bf16.
  Matrix rounded;
  /// Multiplies the learning rate, but not in the decay.
  float scale = 0;
  float weight_decay = 0;
  UpdatePlan* plan = nullptr;

  [[nodiscard]] TROUPE_PORTABLE float moved(float weight, float against, float rate) const {
    return weight * (1 - rate * weight_decay) - rate * scale * against;
  }
};

struct MuonArgs {
  std::variant<MuonDirection, MuonNormalization, MuonFactor, MuonMove> stage;
};

}  // namespace troupe::compute
