#include "launcher/doctor_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <memory>

#include "compute/device_probes.h"
#include "compute/device_timing.h"
#include "core/error.h"
#include "core/shape.h"
#include "training/together.h"

namespace troupe::launcher {
namespace {

using compute::Matrix;
using compute::ProbeSizes;
using compute::seconds_per_run;

constexpr std::int64_t kMebibyte = 1 << 20;

// GPT-2's sizes, odd ones, and large grouped heads. All are long enough for cuDNN.
const std::vector<ProbeSizes> kLongCheck{
    {.sequences = 2, .length = 256, .heads = 12, .key_heads = 12, .head_size = 64, .vocab = 50257},
    {.sequences = 3, .length = 131, .heads = 3, .key_heads = 3, .head_size = 37, .vocab = 1003},
    {.sequences = 2, .length = 200, .heads = 6, .key_heads = 2, .head_size = 128, .vocab = 256}};

Reading rate(const std::string& key, const std::string& label, double bytes, double seconds) {
  return {key + "_gb_per_s", label, bytes / seconds / 1e9, "GB/s"};
}

/// Doubles the size until a product is long enough to show the device's full rate.
double product_flops(compute::Backend& backend, DType dtype, std::int64_t largest) {
  for (std::int64_t size = 128;; size *= 2) {
    compute::Workbench bench(backend, dtype, dtype);
    const Matrix operand = bench.input(size, size);
    const compute::MatmulArgs args{operand, operand, bench.output(size, size), false, true};
    const double seconds = seconds_per_run(backend, [&] { backend.matmul(args); });
    if (seconds > 0.005 || size >= largest) return 2.0 * size * size * size / seconds;
  }
}

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

struct alignas(kDirectAlignment) Page {
  std::array<std::uint64_t, kDirectAlignment / sizeof(std::uint64_t)> words;

  bool operator==(const Page&) const = default;
};

void try_disk(FileSystem& fs, const Path& folder, std::int64_t bytes, Findings& findings) {
  // Random, so that a file system that compresses gains nothing.
  std::vector<Page> written(bytes / kDirectAlignment);
  RandomKey key;
  for (Page& page : written) {
    for (std::uint64_t& word : page.words) word = (key = key.fork(0)).state;
  }
  const Path file = folder / unique_suffix();
  const double writing = seconds_of([&] {
    const auto output = fs.create(file, {.access = Access::kDirect});
    output->write_at(0, std::as_bytes(std::span(written)));
    output->sync();
  });

  const Path linked = folder / unique_suffix();
  const Path renamed = folder / unique_suffix();
  const double committing = seconds_of([&] {
    fs.link(file, linked);
    fs.rename(linked, renamed);
    fs.sync_directory(folder);
  });

  std::vector<Page> read(written.size());
  const double reading = seconds_of([&] {
    std::ignore =
        fs.open(renamed, Access::kDirect)->read_at(0, std::as_writable_bytes(std::span(read)));
  });
  if (read != written) throw Error("a file read back differs from what was written");
  findings.readings.push_back(rate("disk_write", "disk, write and sync", bytes, writing));
  findings.readings.push_back(rate("disk_read", "disk, read", bytes, reading));
  findings.readings.push_back({"disk_commit_ms", "disk, link and rename", committing * 1e3, "ms"});
}

}  // namespace

void check_device(compute::Backend& backend, bool quick, Findings& findings) {
  double passed = 0;
  const auto check = [&](const ProbeSizes& sizes) {
    for (const compute::ProbeResult& result : compare_with_cpu(backend, sizes)) {
      if (result.passed()) {
        ++passed;
      } else {
        findings.problems.push_back(
            fmt::format("at width {}, {}", sizes.width(), result.describe()));
      }
    }
  };
  const double start_up = seconds_of([&] { check(compute::kQuickCheck); });
  if (!quick) std::ranges::for_each(kLongCheck, check);
  findings.readings.push_back({"checks_passed", "kernel checks passed", passed, ""});
  findings.readings.push_back({"start_up_check_ms", "start-up check", start_up * 1e3, "ms"});
}

void time_device(compute::Backend& backend, bool quick, Findings& findings) {
  for (const DType dtype : {DType::kFloat32, DType::kBfloat16}) {
    if (dtype == DType::kBfloat16 && !backend.info().supports_bf16) continue;
    findings.readings.push_back({fmt::format("{}_gflop_per_s", name_of(dtype)),
                                 fmt::format("matrix products, {}", name_of(dtype)),
                                 product_flops(backend, dtype, quick ? 128 : 8192) / 1e9,
                                 "GFLOP/s"});
  }

  const std::int64_t bytes = (quick ? 1 : 256) * kMebibyte;
  const compute::DeviceMemory memory = allocate_zeros(backend, 2 * bytes);
  const Matrix halves = Matrix::dense(memory.get(), DType::kFloat32, 2, bytes / 4);
  const Matrix sum = halves.slice_rows(0, 1);
  const auto add = [&] { backend.add(sum, halves.slice_rows(1, 1), sum); };
  findings.readings.push_back(rate("memory", "memory", 3.0 * bytes, seconds_per_run(backend, add)));
  if (backend.info().is_host) return;

  std::vector<std::byte> host(bytes);
  const auto upload = [&] { backend.upload(memory.get(), host); };
  const auto snapshot = [&] { backend.download_settled(host, memory.get()); };
  findings.readings.push_back(rate("upload", "uploads", bytes, seconds_per_run(backend, upload)));
  findings.readings.push_back(
      rate("snapshot", "snapshots", bytes, seconds_per_run(backend, snapshot)));
}

void examine_links(compute::Backend& backend, bool quick, Findings& findings) {
  compute::Collectives& collectives = backend.collectives();
  const int ranks = collectives.size();
  if (ranks == 1) return;
  try {
    verify_collectives(backend);
  } catch (const DeviceError& error) {
    findings.problems.emplace_back(error.what());
  }

  const std::int64_t bytes = (quick ? 1 : 64) * kMebibyte;
  const compute::DeviceMemory memory = allocate_zeros(backend, bytes);
  const Matrix buffer = Matrix::dense(memory.get(), DType::kFloat32, 1, bytes / 4);
  std::vector<std::int64_t> cuts{0};
  for (int rank = 0; rank < ranks; ++rank) cuts.push_back(even_part(buffer.cols, ranks, rank).end);
  // All ranks must make equally many calls, so the counts are fixed.
  const auto time = [&](int runs, const std::function<void()>& start) {
    const auto exchange = [&] {
      start();
      collectives.wait();
    };
    exchange();
    return seconds_per_run(backend, runs, exchange);
  };
  const double sent = static_cast<double>(bytes) * (ranks - 1) / ranks;
  findings.readings.push_back(rate("reduce_scatter", "link, gradients", sent, time(4, [&] {
                                     collectives.reduce_scatter(buffer.as<float>(), cuts);
                                   })));
  findings.readings.push_back(rate("all_gather", "link, weights", sent,
                                   time(4, [&] { collectives.all_gather(buffer, cuts); })));
  const double latency = time(50, [&] { collectives.all_reduce(buffer.as<double>(), 1); });
  findings.readings.push_back({"all_reduce_us", "link, latency", latency * 1e6, "us"});
}

void examine_disk(FileSystem& fs, compute::Communicator& communicator, const Path& run_dir,
                  bool quick, Findings& findings) {
  const compute::RankPlace place = communicator.place();
  Path folder;
  try {
    folder = training::from_first_rank(communicator, [&] {
      Path existing = std::filesystem::absolute(run_dir);
      while (!exists(fs, existing)) existing = parent_of(existing);
      const Path made = existing / (".troupe-doctor-" + unique_suffix());
      fs.make_directory(made);
      return made.string();
    });
    if (!exists(fs, folder)) {
      throw Error(fmt::format("{} is not shared with rank 0", parent_of(folder).string()));
    }
    try_disk(fs, folder, (quick ? 1 : std::max(256 / place.size, 16)) * kMebibyte, findings);
  } catch (const Error& error) {
    findings.problems.push_back(
        fmt::format("cannot keep checkpoints in run.dir: {}", error.what()));
  }
  communicator.all_gather({});
  if (place.rank == 0 && !folder.empty()) remove_tree(fs, folder);
}

}  // namespace troupe::launcher
