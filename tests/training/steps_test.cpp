#include <gmock/gmock.h>

#include "core/error.h"
#include "training/batch_split.h"
#include "training/data_state.h"
#include "training/milestones.h"

namespace troupe::training {
namespace {

void check_split(std::int64_t batch_size, std::int64_t micro_batch_size, int ranks) {
  const std::size_t count = split_batch(batch_size, micro_batch_size, {.size = ranks}).size();
  std::int64_t next_row = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const auto parts = split_batch(batch_size, micro_batch_size, {.rank = rank, .size = ranks});
    ASSERT_EQ(parts.size(), count);
    for (const Range& rows : parts) {
      ASSERT_EQ(rows.begin, next_row);
      ASSERT_LE(rows.size(), micro_batch_size);
      next_row = rows.end;
    }
  }
  ASSERT_EQ(next_row, batch_size);
  ASSERT_LT((count - 1) * micro_batch_size * ranks, batch_size) << "one too many";
}

TEST(BatchSplit, LargeModelsTakeSmallerMicroBatches) {
  const auto size = [](const char* preset, std::int64_t ample_tokens) {
    return default_micro_batch_size(ample_tokens,
                                    compute::resolve(compute::presets().find(preset).model),
                                    DType::kBfloat16, 1024);
  };
  EXPECT_EQ(size("gpt2", 32768), 32);
  EXPECT_EQ(size("gpt2-xl", 32768), 7);
  EXPECT_EQ(size("gpt2-xl", 1024), 1);
}

TEST(SplitBatch, GivesOutEachRowOnceInEquallyManyMicroBatches) {
  for (int batch_size = 1; batch_size <= 20; ++batch_size) {
    for (int micro_batch_size = 1; micro_batch_size <= 21; ++micro_batch_size) {
      for (int ranks = 1; ranks <= 7; ++ranks) check_split(batch_size, micro_batch_size, ranks);
    }
  }
}

TEST(Milestones, AStopEndsTheJobButAddsNoEvaluation) {
  const TrainSettings train{.steps = 40, .stop_at = 25, .eval_every = 15};
  EXPECT_EQ(last_step(train), 25);
  EXPECT_EQ(last_step({.steps = 40, .stop_at = 50}), 40);
  for (int step = 1; step <= 40; ++step) {
    EXPECT_EQ(evaluates_after(step, train), step == 15 || step == 30 || step == 40) << step;
  }
}

TEST(Milestones, WhatRetentionShouldKeepIsSaved) {
  EXPECT_FALSE(saves_after(6, true, {}));
  EXPECT_TRUE(saves_after(6, false, {.every_steps = 3}));
  EXPECT_TRUE(saves_after(6, false, {.every_steps = 4, .keep_every = 2}));
  EXPECT_TRUE(saves_after(6, true, {.keep_best = 1}));
  EXPECT_FALSE(saves_after(6, false, {.keep_best = 1}));
}

TEST(DataState, ReadsBackAndRefusesAnythingElse) {
  for (const char* eval : {"", "7 tokens, crc 1"}) {
    const DataState state{1LL << 50, {"20 tokens, crc ab", eval}};
    EXPECT_EQ(parse_data_state(to_text(state), "here"), state);
  }
  for (const char* text :
       {"", "position 3\n", "position -1\ntrain a\neval \n", "position x\ntrain a\neval \n"}) {
    EXPECT_THROW(parse_data_state(text, "here"), DamageError) << text;
  }
}

}  // namespace
}  // namespace troupe::training
