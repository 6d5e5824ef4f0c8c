#include <gmock/gmock.h>

#include "actors/policy.h"
#include "actors/save_queue.h"

namespace troupe::actors {
namespace {

using checkpoint::SaveAttempt;

constexpr Seconds kLongTimeout{600};

TEST(Policy, SavesOnceTheMinutesHavePassed) {
  EXPECT_FALSE(save_is_due({.since_last = Seconds(299)}, 5));
  EXPECT_TRUE(save_is_due({.since_last = Seconds(300)}, 5));
  EXPECT_FALSE(save_is_due({.since_last = Seconds(1e9)}, 0));
}

TEST(Policy, TriesAFailedSaveAgainAfterGrowingPauses) {
  EXPECT_FALSE(save_is_due({.failures_in_a_row = 1, .since_last = Seconds(0.9)}, 0));
  EXPECT_TRUE(save_is_due({.failures_in_a_row = 1, .since_last = Seconds(1)}, 0));
  EXPECT_FALSE(save_is_due({.failures_in_a_row = 4, .since_last = Seconds(7.9)}, 5));
  EXPECT_TRUE(save_is_due({.failures_in_a_row = 4, .since_last = Seconds(8)}, 5));
  EXPECT_EQ(retry_delay(100'000), Seconds(300));
}

TEST(Policy, LeavesOnlyWithTheLastStepSaved) {
  EXPECT_EQ(last_act({.saved_step = 40}, 40, 0, kLongTimeout), LastAct::kLeave);
  EXPECT_EQ(last_act({.saved_step = 40}, 40, 4, kLongTimeout), LastAct::kLeave);
  EXPECT_EQ(last_act({.saved_step = 30}, std::nullopt, 0, kLongTimeout), LastAct::kLeave);
  EXPECT_EQ(last_act({.saved_step = 30}, 40, 0, kLongTimeout), LastAct::kSaveAgain);
  EXPECT_EQ(last_act({}, 40, 0, kLongTimeout), LastAct::kSaveAgain);
}

TEST(Policy, TriesTheLastSaveFiveTimesOrUntilTheTimeout) {
  EXPECT_EQ(last_act({.since_last = Seconds(7)}, 40, 4, kLongTimeout), LastAct::kWait);
  EXPECT_EQ(last_act({.since_last = Seconds(8)}, 40, 4, kLongTimeout), LastAct::kSaveAgain);
  EXPECT_EQ(last_act({}, 40, 5, kLongTimeout), LastAct::kGiveUp);
  EXPECT_EQ(last_act({}, 40, 2, Seconds(3)), LastAct::kWait);
  EXPECT_EQ(last_act({}, 40, 3, Seconds(3)), LastAct::kGiveUp);
}

TEST(Policy, LeavesEarlyEnoughForTheStepsAndSavesThatFollow) {
  TimeBudget budget{
      .left = Seconds(222), .step = Seconds(10), .save = Seconds(100), .next_look = Seconds(1)};
  EXPECT_FALSE(must_leave(budget));
  budget.left = Seconds(221);
  EXPECT_TRUE(must_leave(budget));
}

TEST(Vigil, IsOverdueWithinATimeoutWithoutLife) {
  Vigil vigil(Seconds(10));
  ASSERT_EQ(vigil.interval(), Seconds(1));
  for (int round = 0; round < 2; ++round) {
    vigil.saw_life();
    for (int beat = 0; beat < 9; ++beat) EXPECT_FALSE(vigil.overdue_after_beat());
  }
  EXPECT_TRUE(vigil.overdue_after_beat());
  EXPECT_EQ(Vigil(Seconds(1)).interval(), Seconds(0.25));
}

/// Rank 1 has been stalled for nine seconds of the ten allowed, and rank 0 waits for it.
class Stall : public testing::Test {
 protected:
  /// The symptom of the first rank that has one.
  [[nodiscard]] std::string verdict() const {
    for (const messages::Heartbeat& rank : ranks_) {
      if (const auto hang = find_hang(rank, ranks_, Seconds(10))) {
        return (hang->is_its_fault ? std::to_string(rank.rank) : "?") + " " + hang->symptom;
      }
    }
    return "";
  }

  std::vector<messages::Heartbeat> ranks_{
      {.rank = 0, .is_waiting = true, .stalled_s = 10, .idle_s = 10}, {.rank = 1, .stalled_s = 9}};
  messages::Heartbeat& late_ = ranks_[1];
};

TEST_F(Stall, OfAnIdleRankIsAHangUnlessItHasFinished) {
  late_.idle_s = 8;
  EXPECT_EQ(verdict(), "");
  late_.idle_s = 9;
  EXPECT_EQ(verdict(), "1 has done nothing for 10 s");
  late_.phase = messages::Phase::kFinishing;
  EXPECT_EQ(verdict(), "");
}

TEST_F(Stall, OfABusyRankIsAHangOnlyFarBeyondItsLongestStep) {
  late_.stalled_s = 3600;
  EXPECT_EQ(verdict(), "") << "the first step may take any time";
  late_.longest_step_s = 360;
  EXPECT_EQ(verdict(), "");
  late_.longest_step_s = 300;
  EXPECT_EQ(verdict(), "1 has got no further for 3600 s, while its longest step took 300 s");
}

TEST_F(Stall, AtTheStartLastsAsLongAsTheWorkDoes) {
  late_ = {.rank = 1, .phase = messages::Phase::kStarting, .stalled_s = 36000, .idle_s = 50};
  EXPECT_EQ(verdict(), "");
  late_.idle_s = 60;
  EXPECT_EQ(verdict(), "1 has done nothing for 60 s");
}

TEST_F(Stall, OfAllRanksInMpiBlamesNone) {
  late_.is_waiting = true;
  EXPECT_THAT(verdict(), testing::StartsWith("? and all other ranks have waited for each other"));
  late_.stalled_s = 0;
  EXPECT_EQ(verdict(), "");
}

TEST(Slowdowns, AreOfThoseWellAboveTheMedian) {
  const std::vector<messages::Heartbeat> ranks{
      {.work_ms = 10}, {.work_ms = 15}, {.work_ms = 11}, {.work_ms = 9}};
  EXPECT_THAT(slowdowns(ranks),
              testing::ElementsAre(std::nullopt, 1.5, std::nullopt, std::nullopt));
  EXPECT_THAT(slowdowns(std::span(ranks).first(2)), testing::ElementsAre(std::nullopt, 1.5));
}

class SaveQueueTest : public testing::Test {
 protected:
  SaveQueueTest() {
    queue_.add({.save = 1, .metadata = {.step = 10}});
    EXPECT_TRUE(queue_.start_next());
  }

  SaveQueue queue_{"job", 2};
  const SaveAttempt first_{"job", 10, 1};
};

TEST_F(SaveQueueTest, CommitsOnceWithEveryRanksReceiptInOrder) {
  EXPECT_FALSE(queue_.count({first_, 1, 111}));
  EXPECT_FALSE(queue_.count({first_, 1, 111}));
  const auto commit = queue_.count({first_, 0, 100});
  ASSERT_TRUE(commit);
  EXPECT_EQ(commit->metadata.step, 10);
  ASSERT_EQ(commit->receipts.size(), 2);
  EXPECT_EQ(commit->receipts[0].bytes, 100);
  EXPECT_EQ(commit->receipts[1].bytes, 111);
  EXPECT_FALSE(queue_.count({first_, 0, 100}));
}

TEST_F(SaveQueueTest, IgnoresReceiptsOfOtherJobsAttemptsAndRanks) {
  EXPECT_FALSE(queue_.count({first_, 0}));
  EXPECT_FALSE(queue_.count({{"another job", 10, 1}, 1}));
  EXPECT_FALSE(queue_.count({{"job", 10, 2}, 1}));
  EXPECT_FALSE(queue_.count({first_, 2}));
  EXPECT_FALSE(queue_.count({first_, -1}));
  EXPECT_TRUE(queue_.count({first_, 1}));
}

TEST_F(SaveQueueTest, HoldsTheNextSaveBackAndStartsItWithoutOldReceipts) {
  EXPECT_FALSE(queue_.count({first_, 0}));
  queue_.add({.save = 2, .metadata = {.step = 10}});
  EXPECT_FALSE(queue_.start_next());
  queue_.finish();
  EXPECT_FALSE(queue_.idle());
  ASSERT_TRUE(queue_.start_next());

  const SaveAttempt second{"job", 10, 2};
  EXPECT_EQ(queue_.in_flight(), second);
  EXPECT_FALSE(queue_.count({first_, 1}));
  EXPECT_FALSE(queue_.count({second, 1}));
  EXPECT_TRUE(queue_.count({second, 0}));
  queue_.finish();
  EXPECT_TRUE(queue_.idle());
}

}  // namespace
}  // namespace troupe::actors
