#include "compute/initial_weights.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace troupe::compute {
namespace {

constexpr std::int64_t kPairsAtOnce = std::int64_t{1} << 18U;

// Two standard normal numbers (Box and Muller), scaled.
void draw_pair(RandomKey draw, const Initializer& initializer, float* pair) {
  const float uniform = (static_cast<float>(draw.low()) + 0.5F) * 0x1p-32F;
  const float angle = static_cast<float>(draw.high()) * (std::numbers::pi_v<float> * 0x1p-31F);
  const float radius = initializer.deviation * std::sqrt(-2 * std::log(uniform));
  pair[0] = initializer.mean + radius * std::cos(angle);
  pair[1] = initializer.mean + radius * std::sin(angle);
}

}  // namespace

void write_initial_weights(Backend& backend, const ParameterSpec& parameter, Range rows,
                           RandomKey key, float* to) {
  const RandomKey stream = key.named(parameter.name);
  const Range elements{rows.begin * parameter.row_size(), rows.end * parameter.row_size()};
  std::vector<float> values;
  for (std::int64_t first = elements.begin; first < elements.end;) {
    const std::int64_t first_pair = first / 2;
    const std::int64_t end = std::min(elements.end, 2 * (first_pair + kPairsAtOnce));
    const std::int64_t pairs = ceil_div(end, 2) - first_pair;
    values.resize(2 * pairs);
#pragma omp parallel for
    for (std::int64_t i = 0; i < pairs; ++i) {
      draw_pair(stream.fork(first_pair + i), parameter.initializer, &values[2 * i]);
    }
    backend.upload(to + (first - elements.begin),
                   std::as_bytes(std::span(values).subspan(first % 2, end - first)));
    first = end;
  }
}

}  // namespace troupe::compute
