// Sharing a model among ranks, on the CPU back end.
#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "compute/cpu/cpu_backend.h"
#include "compute/parallel/cores.h"
#include "compute/parameter_group.h"
#include "tests/compute/golden.h"
#include "tests/compute/thread_ranks.h"
#include "tests/support/scratch_dir.h"

namespace troupe::compute::testing {
namespace {

// Each rank's tensors are zero outside its own rows.
void add_to(Tensors& whole, const Tensors& part) {
  for (const auto& [name, values] : part) {
    whole[name].resize(values.size());
    std::ranges::transform(whole[name], values, whole[name].begin(), std::plus{});
  }
}

template <class Body>
Trace on_ranks(int ranks, const LearnerOptions& options, const Body& body) {
  Trace whole;
  std::mutex mutex;
  run_on_ranks(ranks, [&](Communicator& communicator) {
    const auto backend = make_cpu_backend(communicator, 1);
    Learner learner(*backend, options);
    const Trace part = body(*backend, learner);
    const std::scoped_lock lock(mutex);
    if (!whole.losses.empty()) {
      EXPECT_EQ(part.losses, whole.losses);
    }
    whole.losses = part.losses;
    whole.gradient_norms = part.gradient_norms;
    add_to(whole.gradients, part.gradients);
    add_to(whole.final_state, part.final_state);
  });
  return whole;
}

Trace train_on_ranks(int ranks, const LearnerOptions& options, std::int64_t micro_batch_size) {
  return on_ranks(ranks, options, [&](Backend& backend, Learner& learner) {
    write_state(backend, learner, golden().weights, 0);
    return train(backend, learner, {1, 11}, micro_batch_size);
  });
}

TEST(Ranks, AnyNumberFollowsPyTorchEvenWithMoreRanksThanSequences) {
  for (const Sharding sharding : {Sharding::kOptimizer, Sharding::kFull}) {
    for (const int ranks : {2, 3, 4, 7}) {
      LearnerOptions options = golden().options;
      options.sharding = sharding;
      options.recompute = ranks == 3;
      EXPECT_TRUE(agree(train_on_ranks(ranks, options, 1), golden().trace, 1e-4)) << ranks;
    }
  }
}

TEST(Ranks, DropoutAndBf16DoNotDependOnTheSplit) {
  LearnerOptions options = golden().options;
  options.model.dropout = 0.2F;
  EXPECT_THAT(
      train_on_ranks(3, options, 1).losses,
      ::testing::Pointwise(::testing::DoubleNear(1e-5), train_on_ranks(1, options, 3).losses));
  options.precision = DType::kBfloat16;
  const Trace alone = train_on_ranks(1, options, 3);
  for (const Sharding sharding : {Sharding::kOptimizer, Sharding::kFull}) {
    options.sharding = sharding;
    EXPECT_THAT(train_on_ranks(2, options, 1).losses,
                ::testing::Pointwise(::testing::DoubleNear(5e-3), alone.losses));
  }
}

TEST(Ranks, StartingWeightsDoNotDependOnTheSplit) {
  const auto start = [](Backend& backend, Learner& learner) {
    learner.initialize();
    Trace trace;
    read_pieces(backend, learner.state(), trace.final_state);
    return trace;
  };
  EXPECT_TRUE(agree(on_ranks(5, golden().options, start).final_state,
                    on_ranks(1, golden().options, start).final_state, 0));
}

TEST(Ownership, EveryRowHasOneOwnerAndSharesAreEven) {
  for (const int ranks : {1, 2, 3, 16, 1000}) {
    ParameterGroup group("group", 0);
    group.add({.name = "bias", .shape = {301}});
    group.add({.name = "table", .shape = {203, 37}, .row_multiple = 64});
    group.add({.name = "wide", .shape = {5, 1001}});
    group.lay_out(ranks);
    for (const Parameter& parameter : group.parameters()) {
      std::int64_t next_row = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        const Range share = group.share(rank);
        const Range rows = group.owned_rows(parameter, rank);
        EXPECT_LE(share.size(), group.size() / ranks + 1001 + 128);
        if (rows.empty()) continue;
        EXPECT_EQ(rows.begin, std::exchange(next_row, rows.end));
        EXPECT_GE(parameter.offset + rows.begin * parameter.spec.row_size(), share.begin);
        EXPECT_LE(parameter.offset + rows.end * parameter.spec.row_size(), share.end);
      }
      EXPECT_EQ(next_row, parameter.spec.rows());
    }
  }
}

TEST(Cores, AreSplitAmongTheRanksThatMayUseThem) {
  const std::set<int> socket = {0, 1, 2, 3};
  EXPECT_EQ(share_of_cores(socket, {socket}), 4);
  EXPECT_EQ(share_of_cores(socket, {socket, socket, {4, 5}}), 2);
  EXPECT_EQ(share_of_cores({0}, {{0}, {1}}), 1);
}

TEST(Cores, TheTightestQuotaAboveTheProcessCounts) {
  const ScratchDir mount;
  std::filesystem::create_directories(mount.path() / "job/step");
  std::ofstream(mount.path() / "job/step/cpu.max") << "max 100000\n";
  EXPECT_EQ(cgroup_quota(mount.path(), "/job/step"), std::nullopt);
  std::ofstream(mount.path() / "job/cpu.max") << "250000 100000\n";
  EXPECT_EQ(cgroup_quota(mount.path(), "/job/step"), 2.5);
  std::ofstream(mount.path() / "cpu.cfs_quota_us") << "50000\n";
  std::ofstream(mount.path() / "cpu.cfs_period_us") << "100000\n";
  EXPECT_EQ(cgroup_quota(mount.path(), "/job/step"), 0.5);
}

}  // namespace
}  // namespace troupe::compute::testing
