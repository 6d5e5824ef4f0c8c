// Properties that hold for any sizes, splits and seeds. RC_PARAMS="seed=N max_success=M" tries
// other cases than the usual ones.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "checkpoint/bundle/merge.h"
#include "checkpoint/bundle/reader.h"
#include "checkpoint/bundle/writer.h"
#include "checkpoint/retention.h"
#include "data/order.h"
#include "tests/checkpoint/sample_run.h"
#include "tests/support/faulty_file_system.h"

namespace troupe {
namespace {

namespace ck = checkpoint;
using Numbers = std::vector<std::int64_t>;

void expect_always(const std::function<void()>& property) {
  setenv("RC_PARAMS", "seed=1", /*replace=*/0);
  EXPECT_TRUE(rc::check(property));
}

/// Both ends included. A failing case shrinks towards `least`.
std::int64_t pick(std::int64_t least, std::int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

Numbers counting(std::int64_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// ---- Slicing and resharding

/// Each element is its index in the whole tensor.
HostTensor box_of(const Shape& shape, const ck::Slice& box) {
  Numbers values{0};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Numbers longer;
    for (const std::int64_t outer : values) {
      for (std::int64_t at = 0; at < box[axis].length; ++at) {
        longer.push_back(outer * shape[axis] + box[axis].start + at);
      }
    }
    values = longer;
  }
  return HostTensor::of(DType::kInt64, ck::slice_shape(box, shape), values);
}

std::vector<ck::Slice> pick_tiling(const Shape& shape) {
  std::vector<ck::Slice> tiles(1);
  for (const std::int64_t size : shape) tiles.front().push_back({0, size});
  for (std::int64_t cuts = pick(0, 8); cuts > 0; --cuts) {
    ck::Slice& tile = tiles[pick(0, std::ssize(tiles) - 1)];
    const std::int64_t axis = pick(0, std::ssize(shape) - 1);
    if (tile[axis].length < 2) continue;
    ck::Slice rest = tile;
    tile[axis].length = pick(1, tile[axis].length - 1);
    rest[axis] = {tile[axis].start + tile[axis].length, rest[axis].length - tile[axis].length};
    tiles.push_back(rest);
  }
  return tiles;
}

TEST(Properties, AnyBoxReadsBackFromAnyTilingOverAnyWriters) {
  ck::CopyBuffer buffer(1);
  expect_always([&] {
    Shape shape(pick(1, 4));
    for (std::int64_t& size : shape) size = pick(1, 6);
    const std::vector<ck::Slice> tiles = pick_tiling(shape);
    FaultyFileSystem fs;
    std::vector<Path> inputs(pick(1, 3));
    for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
      ck::BundleWriter writer(fs, inputs[rank] = std::to_string(rank), {.buffer = &buffer});
      for (std::size_t at = rank; at < tiles.size(); at += inputs.size()) {
        writer.add_slice("t", shape, tiles[at], box_of(shape, tiles[at]));
      }
      writer.finish();
    }
    ck::merge_bundles(fs, inputs, "all", {.require_whole = true});

    const ck::BundleReader reader(fs, "all");
    for (const ck::Slice& box : pick_tiling(shape)) {
      RC_ASSERT(reader.read("t", box).bytes == box_of(shape, box).bytes);
      RC_ASSERT(ck::to_string(ck::parse_slice(ck::to_string(box))) == ck::to_string(box));
    }
  });
}

TEST(Properties, AStateSavedOnAnyRanksIsRestoredOnAnyOthers) {
  ck::CopyBuffer buffer(1);
  expect_always([&] {
    const ck::StateLayout layout = ck::sample_layout(pick(1, 40));
    const auto savers = static_cast<int>(pick(1, 9));
    const auto restorers = static_cast<int>(pick(1, 9));
    FaultyFileSystem fs;
    ck::SampleJob job(fs);
    std::vector<ck::ShardReceipt> receipts;
    for (int rank = 0; rank < savers; ++rank) {
      const ck::RankState state(layout, 5, rank, savers);
      ck::SaveProgress progress;
      receipts.push_back(ck::write_shard(fs, state.save_request("run", {job.folder.job(), 5, 1}),
                                         buffer, progress));
    }
    job.folder.commit(receipts, ck::sample_metadata(5));

    const ck::RankState state(layout, -1, static_cast<int>(pick(0, restorers - 1)), restorers);
    RC_ASSERT(ck::restore_state(fs, state.restore_request("run/checkpoint_5")).empty());
    RC_ASSERT(state.holds_step(5));
  });
}

// ---- Retention

std::vector<ck::SavedStep> pick_history() {
  std::vector<ck::SavedStep> history(pick(1, 25));
  std::int64_t step = 0;
  for (ck::SavedStep& saved : history) {
    saved = {.step = step += pick(1, 3), .pinned = pick(0, 7) == 7};
    // Ties, a loss that is no number, and no evaluation at all.
    const std::int64_t loss = pick(0, 8);
    if (loss < 8) saved.score = Score{.loss = loss == 7 ? NAN : static_cast<double>(loss)};
  }
  return history;
}

ck::RetentionPolicy pick_policy() { return {pick(0, 4), pick(0, 3), pick(0, 7), pick(0, 3)}; }

void retain(const ck::RetentionPolicy& policy, std::vector<ck::SavedStep>& saved) {
  const ck::RetentionPlan plan = ck::plan_retention(saved, policy);
  std::erase_if(saved, [&](const auto& one) { return std::ranges::count(plan.remove, one.step); });
  for (ck::SavedStep& one : saved) {
    if (std::ranges::count(plan.remove_data_state, one.step) > 0) one.has_data_state = false;
  }
}

/// The rules as docs/checkpoints.md states them, applied once to all that was ever saved.
bool is_owed(const ck::SavedStep& one, const std::vector<ck::SavedStep>& history,
             const ck::RetentionPolicy& policy) {
  const auto is_scored = [](const auto& saved) { return saved.score && saved.score->loss >= 0; };
  std::int64_t newer = 0;
  std::int64_t better = 0;
  for (const ck::SavedStep& other : history) {
    if (other.pinned) continue;
    newer += other.step > one.step;
    better += is_scored(one) && is_scored(other) &&
              std::pair(other.score->loss, -other.step) < std::pair(one.score->loss, -one.step);
  }
  return one.pinned || policy.keep == 0 || newer < policy.keep ||
         (is_scored(one) && better < policy.keep_best) ||
         (policy.keep_every > 0 && one.step % policy.keep_every == 0);
}

TEST(Properties, RetentionAfterEachSaveKeepsExactlyWhatTheRulesOwe) {
  expect_always([] {
    const std::vector<ck::SavedStep> history = pick_history();
    const ck::RetentionPolicy policy = pick_policy();
    std::vector<ck::SavedStep> saved;
    for (const ck::SavedStep& next : history) {
      saved.push_back(next);
      retain(policy, saved);
      RC_ASSERT(saved.back().step == next.step && saved.back().has_data_state);
    }
    Numbers kept;
    Numbers owed;
    for (const ck::SavedStep& one : saved) {
      kept.push_back(one.step);
      RC_ASSERT(one.has_data_state || !one.pinned);
    }
    for (const ck::SavedStep& one : history) {
      if (is_owed(one, history, policy)) owed.push_back(one.step);
    }
    RC_ASSERT(kept == owed);
    const ck::RetentionPlan again = ck::plan_retention(saved, policy);
    RC_ASSERT(again.remove.empty() && again.remove_data_state.empty());
  });
}

// ---- The order of examples

/// Each token is its sequence's index.
class Numbered final : public data::Sequences {
 public:
  explicit Numbered(Numbers lengths) : lengths_(std::move(lengths)) {}
  [[nodiscard]] std::int64_t count() const override { return std::ssize(lengths_); }
  [[nodiscard]] data::Extent extent(std::int64_t index) const override {
    return {lengths_[index], 0, lengths_[index]};
  }
  void append(std::int64_t index, Batch& batch) const override {
    batch.tokens.insert(batch.tokens.end(), lengths_[index], static_cast<std::int32_t>(index));
  }

 private:
  Numbers lengths_;
};

struct Corpus {
  enum class Grouping : std::uint8_t { kSingly, kPacked, kBucketed };
  static constexpr std::int64_t kRoom = 32;

  Corpus() {
    for (std::int64_t& length : lengths) length = pick(1, kRoom + 4);
  }

  [[nodiscard]] std::unique_ptr<data::BatchSource> open() const {
    std::vector<data::Ingredient> parts(1);
    const auto& sequences = *(parts[0].sequences = std::make_unique<Numbered>(lengths));
    data::Members all(lengths.size());
    std::iota(all.begin(), all.end(), 0);
    parts[0].groups = grouping == Grouping::kSingly   ? data::singly(all)
                      : grouping == Grouping::kPacked ? data::packed(sequences, all, kRoom)
                                                      : data::bucketed(sequences, all, kRoom);
    return data::shuffled(std::move(parts), grouping == Grouping::kBucketed ? kRoom : 0, seed);
  }

  /// The rows of one group.
  [[nodiscard]] std::int64_t unit() const { return grouping == Grouping::kBucketed ? kRoom : 1; }

  Numbers lengths = Numbers(pick(1, 60));
  Grouping grouping = static_cast<Grouping>(pick(0, 2));
  std::uint64_t seed = pick(0, 1LL << 40);
};

TEST(Properties, EachEpochHasEachExampleOnceInGroupsThatFit) {
  expect_always([] {
    const Corpus corpus;
    const auto source = corpus.open();
    const std::int64_t start = pick(0, 1LL << 30) * source->row_count();
    Numbers seen;
    for (std::int64_t row = 0; row < source->row_count(); row += corpus.unit()) {
      const Batch group = source->read(start + row, {0, corpus.unit()});
      RC_ASSERT(group.token_count() <= Corpus::kRoom || group.example_ids.size() == 1U);
      seen.insert(seen.end(), group.example_ids.begin(), group.example_ids.end());
    }
    std::ranges::sort(seen);
    RC_ASSERT(seen == counting(std::ssize(corpus.lengths)));
  });
}

TEST(Properties, ABatchIsTheSameOnAnyRanksAndAfterAnyRestart) {
  expect_always([] {
    const Corpus corpus;
    const std::int64_t rows = corpus.unit() > 1 ? corpus.unit() : pick(1, 20);
    const std::int64_t step = pick(0, 10);
    const auto unbroken = corpus.open();
    Batch whole;
    for (std::int64_t at = 0; at <= step; ++at) whole = unbroken->read(at * rows, {0, rows});

    Batch joined;
    for (std::int64_t ranks = pick(1, 9), rank = 0; rank < ranks; ++rank) {
      const Batch part = corpus.open()->read(step * rows, even_part(rows, ranks, rank));
      RC_ASSERT(part.first_token == joined.token_count());
      std::ranges::copy(part.tokens, std::back_inserter(joined.tokens));
      std::ranges::copy(part.example_ids, std::back_inserter(joined.example_ids));
    }
    RC_ASSERT(joined.tokens == whole.tokens);
    RC_ASSERT(joined.example_ids == whole.example_ids);
  });
}

TEST(Properties, AMixtureStaysNearItsWeightsFromTheFirstRowOn) {
  expect_always([] {
    constexpr std::int64_t kEach = 5;
    Numbers weights(pick(2, 4));
    std::vector<data::Ingredient> parts;
    for (std::int64_t& weight : weights) {
      weight = pick(1, 9);
      parts.push_back({std::make_unique<Numbered>(Numbers(kEach, 1)), data::first_singly(kEach),
                       static_cast<double>(weight)});
    }
    const std::int64_t total = std::reduce(weights.begin(), weights.end());
    const std::int64_t rows = pick(1, 300);
    Numbers turns(weights.size());
    const Batch batch = data::shuffled(std::move(parts), 0, pick(0, 99))->read(0, {0, rows});
    for (const std::int64_t id : batch.example_ids) ++turns[id / kEach];
    for (std::size_t part = 0; part < weights.size(); ++part) {
      RC_ASSERT(std::abs(turns[part] * total - rows * weights[part]) < 2 * total);
    }
  });
}

}  // namespace
}  // namespace troupe
