#include "compute/device_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <limits>

#include "compute/cpu/cpu_backend.h"
#include "compute/device_probes.h"
#include "compute/parallel/solo_communicator.h"
#include "core/error.h"

namespace troupe::compute {
namespace {

using Results = std::vector<std::vector<float>>;

struct Trial {
  Probe probe;
  DType precision;

  [[nodiscard]] Results run(Backend& backend, const ProbeSizes& sizes) const {
    Workbench bench(backend, precision, backend.info().supports_bf16 ? precision : DType::kFloat32);
    probe.run(bench, sizes);
    return bench.results();
  }
};

/// On a thread of its own, as a CPU back end sets its thread's OpenMP team and treatment of
/// denormals.
std::vector<Results> run_on_cpu(const std::vector<Trial>& trials, const ProbeSizes& sizes) {
  const auto run_all = [&] {
    SoloCommunicator solo;
    const std::unique_ptr<Backend> cpu = make_cpu_backend(solo, 1);
    std::vector<Results> results;
    results.reserve(trials.size());
    for (const Trial& trial : trials) results.push_back(trial.run(*cpu, sizes));
    return results;
  };
  return std::async(std::launch::async, run_all).get();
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

std::vector<ProbeResult> compare_with_cpu(Backend& device, const ProbeSizes& sizes,
                                          std::string_view prefix, bool eight_bit) {
  std::vector<Trial> trials;
  for (const Probe& probe : probes()) {
    if (!probe.name.starts_with(prefix)) continue;
    if (probe.is_eight_bit && (!eight_bit || device.info().eight_bit == EightBit::kNone)) continue;
    if (!probe.is_eight_bit) trials.push_back({probe, DType::kFloat32});
    if (device.info().supports_bf16) trials.push_back({probe, DType::kBfloat16});
  }
  const std::vector<Results> expected = run_on_cpu(trials, sizes);

  std::vector<ProbeResult> results;
  for (std::size_t t = 0; t < trials.size(); ++t) {
    const Results actual = trials[t].run(device, sizes);
    ProbeResult result{.name = std::string(trials[t].probe.name),
                       .dtype = trials[t].precision,
                       .repeats = trials[t].run(device, sizes) == actual};
    for (std::size_t i = 0; i < actual.size(); ++i) {
      result.error = std::max(result.error, relative_error(actual[i], expected[t][i]));
    }
    results.push_back(result);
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
