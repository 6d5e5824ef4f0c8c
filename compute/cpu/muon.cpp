// Each stage is one simple pass, so the compiler's own vectors are enough.
#include "compute/cpu/muon.h"

#include <atomic>

#include "compute/cpu/each_isa.h"
#include "compute/optim/muon_args.h"
#include "core/bfloat16.h"

namespace troupe::compute::cpu {
namespace {

// The loops are inlined into each instruction set's copy of `run`. They take their operands by
// value, so that no store can seem to change them.

float load(const float* from) { return *from; }
float load(const Bfloat16* from) { return from->to_float(); }
void store(float* to, float value) { *to = value; }
void store(Bfloat16* to, float value) { to->bits = Bfloat16::from(value).bits; }

template <class T>
[[gnu::always_inline]] inline void loop(MuonDirection args, Range part) {
  const float scale = args.plan->gradient_scale;
  const auto* gradients = args.gradients.as<float>();
  auto* momentum = args.momentum.as<float>();
  auto* direction = args.direction.as<T>();
#pragma omp simd
  for (std::int64_t i = part.begin; i < part.end; ++i) {
    const float gradient = gradients[i] * scale;
    momentum[i] = args.blend(momentum[i], gradient);
    store(direction + i, args.blend(momentum[i], gradient));
  }
}

template <class T>
[[gnu::always_inline]] inline void loop(MuonNormalization args, Range part) {
  const float scale = *args.inverse_norm * *args.inverse_norm;
  const auto* raw = args.raw.as<float>();
  auto* gram = args.gram.as<T>();
#pragma omp simd
  for (std::int64_t i = part.begin; i < part.end; ++i) store(gram + i, raw[i] * scale);
}

template <class T>
[[gnu::always_inline]] inline void loop(MuonFactor args, Range part) {
  const float scale = args.scale != nullptr ? *args.scale : 1;
  const auto* gram = args.gram.as<T>();
  const auto* squared = args.gram_squared.as<float>();
  auto* factor = args.factor.as<T>();
#pragma omp simd
  for (std::int64_t i = part.begin; i < part.end; ++i) {
    store(factor + i, scale * MuonFactor::element(false, load(gram + i), squared[i]));
  }
  const std::int64_t step = args.gram.cols + 1;
  for (std::int64_t i = round_up(part.begin, step); i < part.end; i += step) {
    store(factor + i, scale * MuonFactor::element(true, load(gram + i), squared[i]));
  }
}

template <class T>
[[gnu::always_inline]] inline void loop(MuonMove args, Range part) {
  const float rate = args.plan->learning_rate;
  const auto* direction = args.direction.as<T>();
  auto* weights = args.weights.as<float>();
  auto* rounded = args.rounded.as<Bfloat16>();
  // x * 0 is 0 for a finite x, and NaN for any other.
  float taint = 0;
#pragma omp simd reduction(+ : taint)
  for (std::int64_t i = part.begin; i < part.end; ++i) {
    weights[i] = args.moved(weights[i], load(direction + i), rate);
    taint += weights[i] * 0;
    if (rounded != nullptr) store(rounded + i, weights[i]);
  }
  if (taint != 0) std::atomic_ref(args.plan->wrote_non_finite).store(1);
}

template <class Stage>
[[gnu::always_inline]] inline void loop_if(const Stage* stage, DType working, Range part) {
  if (stage == nullptr) return;
  working == DType::kFloat32 ? loop<float>(*stage, part) : loop<Bfloat16>(*stage, part);
}

TROUPE_FOR_EACH_ISA void run(const MuonArgs& args, DType working, Range part) {
  loop_if(std::get_if<MuonDirection>(&args.stage), working, part);
  loop_if(std::get_if<MuonNormalization>(&args.stage), working, part);
  loop_if(std::get_if<MuonFactor>(&args.stage), working, part);
  loop_if(std::get_if<MuonMove>(&args.stage), working, part);
}

// These do what comes before the pass, and give a working matrix of its size, or none to skip it.

Matrix begin(const MuonDirection& args) { return args.plan->skip == 0 ? args.direction : Matrix{}; }
Matrix begin(const MuonMove& args) { return args.plan->skip == 0 ? args.direction : Matrix{}; }
Matrix begin(const MuonFactor& args) { return args.factor; }

Matrix begin(const MuonNormalization& args) {
  double trace = 0;
  for (std::int64_t i = 0; i < args.raw.size(); i += args.raw.cols + 1) {
    trace += args.raw.as<float>()[i];
  }
  *args.inverse_norm = MuonNormalization::inverse_norm_of(trace);
  return args.gram;
}

}  // namespace

void muon(const Team& team, const MuonArgs& args) {
  const Matrix working = std::visit([](const auto& stage) { return begin(stage); }, args.stage);
  if (!working) return;
  team.split_elements(working.size(),
                      [&](int /*part*/, Range part) { run(args, working.dtype, part); });
}

}  // namespace troupe::compute::cpu
