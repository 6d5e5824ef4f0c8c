#include "compute/initial_weights.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace troupe::compute {
namespace {

constexpr std::int64_t kPairsAtOnce = std::int64_t{1} << 18U;

void draw_pair(RandomKey draw, const Initializer& initializer, float* pair) {
  const float uniform = (static_cast<float>(draw.low()) + 0.5F) * 0x1p-32F;
  if (initializer.uniform) {
    const float bound = initializer.deviation * std::numbers::sqrt3_v<float>;
    pair[0] = initializer.mean + bound * (2 * uniform - 1);
    pair[1] = initializer.mean + bound * (static_cast<float>(draw.high()) * 0x1p-31F - 1);
    return;
  }
  // Box and Muller.
  const float angle = static_cast<float>(draw.high()) * (std::numbers::pi_v<float> * 0x1p-31F);
  const float radius = initializer.deviation * std::sqrt(-2 * std::log(uniform));
  pair[0] = initializer.mean + radius * std::cos(angle);
  pair[1] = initializer.mean + radius * std::sin(angle);
}

void write_elements(Backend& backend, const Initializer& initializer, RandomKey stream,
                    Range elements, float* to) {
  std::vector<float> values;
  for (std::int64_t first = elements.begin; first < elements.end;) {
    const std::int64_t first_pair = first / 2;
    const std::int64_t end = std::min(elements.end, 2 * (first_pair + kPairsAtOnce));
    const std::int64_t pairs = ceil_div(end, 2) - first_pair;
    values.resize(2 * pairs);
#pragma omp parallel for
    for (std::int64_t i = 0; i < pairs; ++i) {
      draw_pair(stream.fork(first_pair + i), initializer, &values[2 * i]);
    }
    backend.upload(to + (first - elements.begin),
                   std::as_bytes(std::span(values).subspan(first % 2, end - first)));
    first = end;
  }
}

}  // namespace

void write_initial_weights(Backend& backend, const ParameterSpec& parameter, Range rows,
                           RandomKey key, float* to) {
  const std::int64_t row_size = parameter.row_size();
  const auto write = [&](Range part, const Initializer& initializer) {
    const Range own{std::max(part.begin, rows.begin), std::min(part.end, rows.end)};
    if (own.begin >= own.end) return;
    write_elements(backend, initializer, key.named(parameter.name),
                   {own.begin * row_size, own.end * row_size},
                   to + (own.begin - rows.begin) * row_size);
  };
  if (parameter.parts.empty()) write(rows, parameter.initializer);
  for (const LogicalMatrix& part : parameter.parts) {
    write(part.rows, part.initializer.value_or(parameter.initializer));
  }
}

}  // namespace troupe::compute
