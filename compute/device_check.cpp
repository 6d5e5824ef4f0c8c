#include "compute/device_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "compute/device_probes.h"
#include "core/error.h"

namespace troupe::compute {
namespace {

using Results = std::vector<std::vector<float>>;

Results run_probe(const Probe& probe, Backend& backend, DType precision, const ProbeSizes& sizes) {
  Workbench bench(backend, precision, backend.info().supports_bf16 ? precision : DType::kFloat32);
  probe.run(bench, sizes);
  return bench.results();
}

double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  double difference = 0;
  double largest = std::numeric_limits<float>::min();
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double gap = std::abs(double{actual[i]} - expected[i]);
    if (!std::isfinite(gap)) return std::numeric_limits<double>::infinity();
    difference = std::max(difference, gap);
    largest = std::max<double>(largest, std::abs(expected[i]));
  }
  return difference / largest;
}

}  // namespace

std::string ProbeResult::describe() const {
  return fmt::format("{} in {} is off by {:.1e} (at most {:.0e}){}", name, name_of(dtype), error,
                     tolerance(), repeats ? "" : " and differs from run to run");
}

std::vector<ProbeResult> compare_backends(Backend& device, Backend& reference,
                                          const ProbeSizes& sizes, std::string_view prefix) {
  std::vector<ProbeResult> results;
  for (const DType dtype : {DType::kFloat32, DType::kBfloat16}) {
    if (dtype == DType::kBfloat16 && !device.info().supports_bf16) continue;
    for (const Probe& probe : probes()) {
      if (!probe.name.starts_with(prefix)) continue;
      const Results actual = run_probe(probe, device, dtype, sizes);
      const Results expected = run_probe(probe, reference, dtype, sizes);
      ProbeResult result{.name = std::string(probe.name),
                         .dtype = dtype,
                         .repeats = run_probe(probe, device, dtype, sizes) == actual};
      for (std::size_t i = 0; i < expected.size(); ++i) {
        result.error = std::max(result.error, relative_error(actual[i], expected[i]));
      }
      results.push_back(result);
    }
  }
  return results;
}

void verify_collectives(Backend& backend) {
  Collectives& collectives = backend.collectives();
  const std::int64_t ranks = collectives.size();
  // Small whole numbers add up exactly in any order. The shares are unequal, as real ones are.
  std::vector<std::int64_t> cuts{0};
  for (std::int64_t rank = 0; rank < ranks; ++rank) cuts.push_back(cuts.back() + 61 + rank % 3);
  const auto pattern = [&](std::int64_t factor) {
    std::vector<float> values(cuts.back());
    for (std::int64_t i = 0; i < cuts.back(); ++i) values[i] = static_cast<float>(i % 7 * factor);
    return values;
  };
  const auto factor_of = [](std::int64_t rank) { return rank % 16 + 1; };
  std::int64_t total = 0;
  for (std::int64_t rank = 0; rank < ranks; ++rank) total += factor_of(rank);

  Workbench bench(backend, DType::kFloat32, DType::kFloat32);
  const std::int64_t mine = factor_of(collectives.rank());
  const Matrix buffer = Matrix::dense(bench.place(pattern(mine)), DType::kFloat32, 1, cuts.back());
  auto* number = bench.place<double>({static_cast<double>(mine)});
  collectives.reduce_scatter(buffer.as<float>(), cuts);
  collectives.all_reduce(number, 1);
  collectives.wait();
  collectives.all_gather(buffer, cuts);
  collectives.wait();

  double sum = 0;
  backend.download(std::as_writable_bytes(std::span(&sum, 1)), number);
  bench.keep(buffer);
  if (sum != static_cast<double>(total) || bench.results().front() != pattern(total)) {
    throw DeviceError(fmt::format("{} got a wrong sum from a test exchange between the ranks",
                                  backend.info().description));
  }
}

}  // namespace troupe::compute
