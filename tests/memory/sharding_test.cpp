// Sharding and recomputation, on ranks that are threads.
#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <numeric>
#include <thread>

#include "compute/cpu/cpu_backend.h"
#include "compute/network.h"
#include "compute/ops/ops.h"
#include "compute/parallel/host_collectives.h"
#include "compute/parallel/solo_communicator.h"
#include "tests/compute/thread_ranks.h"
#include "tests/memory/small_models.h"

namespace troupe::compute::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

/// Counts what a rank sends, and can give each rank a host of its own.
class Wire final : public Communicator {
 public:
  Wire(Communicator& real, bool apart) : real_(real), apart_(apart) {}

  [[nodiscard]] RankPlace place() const override {
    return apart_ ? RankPlace{real_.place().rank, real_.place().size} : real_.place();
  }
  std::vector<std::string> all_gather(std::string_view bytes) override {
    return real_.all_gather(bytes);
  }
  std::string broadcast(std::string_view bytes) override { return real_.broadcast(bytes); }
  void sum(std::span<double> values) override { real_.sum(values); }
  void send(std::span<const std::byte> bytes, int to) override {
    sent += std::ssize(bytes);
    real_.send(bytes, to);
  }
  void receive(std::span<std::byte> bytes, int from) override { real_.receive(bytes, from); }
  TransferCounts unfinished(bool block) override {
    const TransferCounts left = real_.unfinished(block);
    if (left == TransferCounts{}) has_finished = true;
    return left;
  }

  std::int64_t sent = 0;
  std::atomic<bool> has_finished = false;

 private:
  Communicator& real_;
  bool apart_;
};

/// The losses of three steps of six sequences, each followed by that of an evaluation.
std::vector<double> losses_on(int ranks, const LearnerOptions& options, bool apart = false) {
  std::vector<double> losses;
  run_on_ranks(ranks, [&](Communicator& communicator) {
    Wire wire(communicator, apart);
    const auto backend = make_cpu_backend(wire, 1);
    Learner learner(*backend, options);
    learner.initialize();
    const Range own = even_part(6, ranks, wire.place().rank);
    for (std::int64_t step = 1; step <= 3; ++step) {
      for (std::int64_t row = own.begin; row < own.end; ++row) {
        learner.accumulate(made_up_batch(options.model, step, {row, row + 1}, 7),
                           {step, row == own.begin, row + 1 == own.end});
      }
      learner.update(1e-2);
      const double loss = learner.finish_step().loss;
      const LossSum held_out = learner.evaluate(made_up_batch(options.model, 0, {0, 2}, 7));
      if (own.begin == 0) losses.insert(losses.end(), {loss, held_out.loss / held_out.weight});
    }
  });
  return losses;
}

TEST(Sharding, EveryFamilyHasTheSameLossesShardedAndRecomputed) {
  for (const char* family : kFamilies) {
    SCOPED_TRACE(family);
    LearnerOptions options{.model = small_model(family)};
    const std::vector<double> alone = losses_on(1, options);
    ASSERT_GT(std::abs(alone[5] - alone[1]), 0.003) << "the weights hardly moved";
    for (const Sharding sharding : {Sharding::kOptimizer, Sharding::kFull}) {
      options.sharding = sharding;
      options.recompute = false;
      const std::vector<double> shared = losses_on(3, options);
      EXPECT_THAT(shared, Pointwise(DoubleNear(1e-4), alone));
      options.recompute = true;
      EXPECT_EQ(losses_on(3, options), shared);
      EXPECT_EQ(losses_on(3, options, /*apart=*/true), shared);
    }
  }
}

TEST(Sharding, FullShardingGathersOneBlockAheadAndNothingInVain) {
  run_on_ranks(2, [](Communicator& communicator) {
    Wire wire(communicator, false);
    const auto backend = make_cpu_backend(wire, 1);
    Learner learner(*backend, {.model = small_model("gpt2"), .sharding = Sharding::kFull});
    learner.initialize();
    std::map<std::pair<Pass, std::string>, std::int64_t> sent_at_start;
    learner.watch([&](const WatchedOp& op) {
      sent_at_start.try_emplace({op.pass, std::string(op.scope)}, wire.sent);
    });
    learner.accumulate(made_up_batch(small_model("gpt2"), 1, {0, 1}, 7), {});

    const auto& groups = learner.network().layout.groups();
    const auto own = [&](int group) { return 4 * groups[group].share(wire.place().rank).size(); };
    const auto other = [&](int group) { return 4 * groups[group].size() - own(group); };
    const std::int64_t forward = 2 * own(0) + 3 * own(1) + own(4);
    EXPECT_EQ((sent_at_start[{Pass::kForward, "blocks/0"}]), own(0) + 2 * own(1));
    EXPECT_EQ((sent_at_start[{Pass::kBackward, "blocks/2"}]),
              forward + own(4) + other(4) + 2 * own(1));
    // The table's backward needs no weights.
    EXPECT_EQ(wire.sent, forward + own(4) + 3 * own(1) + other(0) + 3 * other(1) + other(4));
  });
}

TEST(Sharding, ABlockThatIsRunAgainReachesOuterTensorsAndOtherGroups) {
  const auto gradients = [](bool recompute) {
    SoloCommunicator alone;
    const auto backend = make_cpu_backend(alone, 1);
    ParameterLayout layout;
    std::vector<Linear> layers;
    for (const char* name : {"outer", "shared", "first", "second"}) {
      layers.emplace_back(layout.add_group(name), "", LinearSpec{4, 4});
    }
    layout.lay_out(1);
    const auto& groups = layout.groups();
    Arena arena(*backend);
    WeightStore store(*backend, arena, layout, DType::kFloat32, Sharding::kFull);
    Tape tape(*backend, arena, store);
    const auto count_up = [](const Matrix& m) {
      std::iota(m.as<float>(), m.as<float>() + m.size(), 1);
    };
    for (const ParameterGroup& group : groups) count_up(store.master_share(group));
    const Tensor x{arena.allocate(DType::kFloat32, 2, 4)};
    count_up(x.values);

    store.begin_gradients(true, true);
    tape.begin({.gradients = true, .recompute = recompute});
    const Tensor outer = tape.use(groups[0], [&] { return linear(tape, x, layers[0]); });
    Residual stream{x, x};
    for (const int i : {2, 3}) {
      stream = tape.block(groups[i], stream, [&, outer, i](const Residual& in) {
        return Residual{tape.use(groups[1], [&] { return linear(tape, in.update, layers[1]); }),
                        linear(tape, outer, layers[i])};
      });
    }
    tape.add_gradient(stream.sum.gradient, x.values);
    tape.add_gradient(stream.update.gradient, x.values);
    tape.backward();
    store.end_gradients();
    std::vector<float> firsts;
    firsts.reserve(groups.size());
    for (const auto& group : groups) firsts.push_back(*store.gradient_share(group).as<float>());
    return firsts;
  };
  EXPECT_THAT(gradients(true), ::testing::Each(::testing::Gt(0)));
  EXPECT_EQ(gradients(true), gradients(false));
}

// Uneven shares of several pieces each, and an empty one.
constexpr std::array<std::int64_t, 5> kCuts = {0, 200'003, 200'003, 270'000, 270'005};

float term_of(int rank, std::int64_t index) {
  return std::ldexp(static_cast<float>(index % 1001) / 7, rank * 7 % 11);
}

TEST(HostCollectives, ASumStartsFromItsOwnerAndGoesByRank) {
  run_on_ranks(4, [](Communicator& communicator) {
    const auto collectives = make_host_collectives(communicator);
    const int rank = collectives->rank();
    std::vector<float> values(kCuts.back());
    for (std::int64_t i = 0; i < kCuts.back(); ++i) values[i] = term_of(rank, i);
    collectives->reduce_scatter(values.data(), kCuts);
    collectives->wait();
    collectives->all_gather(Matrix::dense(values.data(), DType::kFloat32, 1, kCuts.back()), kCuts);
    collectives->wait();
    for (int owner = 0; owner < 4; ++owner) {
      for (std::int64_t i = kCuts.at(owner); i < kCuts.at(owner + 1); ++i) {
        float sum = term_of(owner, i);
        for (int peer = 0; peer < 4; ++peer) sum += peer == owner ? 0 : term_of(peer, i);
        ASSERT_EQ(values[i], sum) << i;
      }
    }
  });
}

TEST(HostCollectives, OnlyTheRanksWhoseOwnTermsWereNotFiniteAreTold) {
  run_on_ranks(4, [](Communicator& communicator) {
    const auto collectives = make_host_collectives(communicator);
    const int rank = collectives->rank();
    std::vector<float> first(kCuts.back(), 1);
    std::vector<float> second = first;
    if (rank == 1) first[150'000] = std::numeric_limits<float>::quiet_NaN();
    if (rank == 2) second[269'999] = 1e30F;
    std::array<double, 2> notes{};
    ASSERT_TRUE(collectives->begin_checks());
    collectives->checked_reduce_scatter(first.data(), kCuts, &notes.front());
    collectives->checked_reduce_scatter(second.data(), kCuts, &notes.back());
    collectives->wait();
    double total = first[150'000];
    collectives->all_reduce(&total, 1);
    EXPECT_EQ(std::isnan(notes[0]), rank == 1);
    EXPECT_EQ(std::isnan(notes[1]), rank == 2);
  });
}

// Each copy has more pieces than may be open at once, and all ranks both send and receive.
TEST(HostCollectives, AnExchangeOfLongCopiesInARingEnds) {
  constexpr std::size_t kBytes = (std::size_t{10} << 20U) + 3;
  for (const bool apart : {false, true}) {
    run_on_ranks(3, [&](Communicator& communicator) {
      Wire wire(communicator, apart);
      const auto collectives = make_host_collectives(wire);
      const int rank = collectives->rank();
      const int before = (rank + 2) % 3;
      std::vector<std::byte> sent(kBytes, static_cast<std::byte>(1 + rank));
      std::vector<std::byte> received(kBytes);
      // The common list goes by sender.
      std::vector<Transfer> sides = {{sent, (rank + 1) % 3, true}, {received, before, false}};
      if (before < rank) std::swap(sides[0], sides[1]);
      collectives->exchange(sides);
      collectives->wait();
      EXPECT_EQ(std::memcmp(received.data(), received.data() + 1, kBytes - 1), 0);
      EXPECT_EQ(received.back(), static_cast<std::byte>(1 + before));
    });
  }
}

TEST(HostCollectives, BetweenHostsTheyAdvanceWhileTheRankDoesSomethingElse) {
  run_on_ranks(4, [](Communicator& communicator) {
    Wire wire(communicator, /*apart=*/true);
    const auto collectives = make_host_collectives(wire);
    std::vector<float> values(kCuts.back(), 1);
    collectives->reduce_scatter(values.data(), kCuts);
    for (int tries = 0; !wire.has_finished && tries < 6000; ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    EXPECT_TRUE(wire.has_finished);
    collectives->wait();
  });
}

}  // namespace
}  // namespace troupe::compute::testing
