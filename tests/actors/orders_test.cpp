// The journal and the console's desk, in the cases that a real job rarely shows.
#include <gmock/gmock.h>

#include <thread>

#include "actors/console_desk.h"
#include "core/error.h"
#include "tests/support/scratch_dir.h"

namespace troupe::actors {
namespace {

using messages::Answer;
using messages::Order;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using training::StandingOrders;
using training::Values;

Values keep(std::int64_t count) { return {{"checkpoint.keep", count}}; }
Values peak(double rate) { return {{"optimizer.lr", rate}}; }

TEST(Journal, LosesNoEntryOfWritersThatRace) {
  const ScratchDir run;
  std::vector<std::jthread> writers;
  writers.reserve(4);
  for (int writer = 0; writer < 4; ++writer) {
    writers.emplace_back([&] {
      for (int entry = 0; entry < 10; ++entry) {
        training::add_to_journal(local_file_system(), run.path(),
                                 {.event = "save", .remark = "a note\nevent=stop"});
      }
    });
  }
  writers.clear();
  const auto entries =
      training::parse_journal(training::read_journal(local_file_system(), run.path()));
  EXPECT_THAT(entries, SizeIs(40));
  EXPECT_THAT(entries, Each(testing::Field(&training::JournalEntry::event, "save")));
}

TEST(Journal, NamesAnEntryThatItCannotRead) {
  const ScratchDir run;
  make_directories(local_file_system(), run / "journal");
  write_file(local_file_system(), run / "journal/entry-1", "event=policy\ncheckpoint.keep=");
  EXPECT_THAT([&] { training::read_journal(local_file_system(), run.path()); },
              testing::ThrowsMessage<InputError>(HasSubstr("entry-1 is not a journal entry")));
}

TEST(StandingOrders, SurviveALaunchFromTheRunsOwnResolvedSettings) {
  StandingOrders orders({{.event = "launch", .resolved = keep(3)},
                         {.event = "policy", .values = keep(10)},
                         {.event = "launch", .values = keep(3), .resolved = keep(10)},
                         {.event = "policy", .values = keep(20)}});
  EXPECT_THAT(orders.launch_with(keep(10)), IsEmpty());
  EXPECT_EQ(orders.values_after(0), keep(20));
  EXPECT_THAT(orders.launch_with(keep(4)), ElementsAre("checkpoint.keep"));
  EXPECT_THAT(orders.values_after(0), IsEmpty());
}

TEST(StandingOrders, ARateThatWasOrderedAfterARewindHidesAnOlderOne) {
  const StandingOrders orders({{.event = "lr", .step = 500, .values = peak(0.5)},
                               {.event = "lr", .step = 100, .values = peak(0.25)}});
  EXPECT_THAT(orders.values_after(99), IsEmpty());
  EXPECT_THAT(orders.changes_beyond(99),
              ElementsAre(testing::Pair(100, peak(0.25)), testing::Pair(500, peak(0.25))));
}

TEST(StandingOrders, ARewindDropsTheRatesAndDumpsThatShapedLaterSteps) {
  const StandingOrders orders({{.event = "lr", .step = 99, .values = peak(0.5)},
                               {.event = "dump", .step = 99, .text = "early"},
                               {.event = "lr", .step = 100, .values = peak(9)},
                               {.event = "dump", .step = 120, .text = "late"},
                               {.event = "policy", .step = 130, .values = keep(7)},
                               {.event = "failed", .exit_code = 3},
                               {.event = "rewind", .step = 100}});
  EXPECT_EQ(orders.values_after(1000), (Values{*keep(7).begin(), *peak(0.5).begin()}));
  EXPECT_THAT(orders.dumps_from(0), ElementsAre(testing::Pair(99, "early")));
  EXPECT_FALSE(orders.ending());
}

class Desk : public testing::Test {
 protected:
  /// The Workers will make it their save number 2, of step 7.
  void order_pinned_save() {
    desk.take(1, {.kind = Order::Kind::kSaveNow, .text = "note"});
    desk.obeyed({.order = {1, Order::Kind::kSaveNow, "note"}, .step = 7, .save = 2});
  }

  std::vector<Answer> answers;
  ConsoleDesk desk{{},
                   0,
                   {},
                   {[this](PeerId, const Answer& answer) { answers.push_back(answer); },
                    [](const Order&) { return 1; }, [](std::int64_t, const auto&) {},
                    [](const std::string&) {}}};
};

TEST_F(Desk, TakesNoEarlierSaveForTheOneOrderedAndReportsItsFailure) {
  order_pinned_save();
  desk.recorded(1, {});
  EXPECT_EQ(desk.pin_for(1), std::nullopt);
  EXPECT_EQ(desk.pin_for(2), "note");
  desk.save_ended({.step = 7, .number = 1}, "");
  EXPECT_THAT(answers, IsEmpty());
  desk.save_ended({.step = 7, .number = 2}, "the disk is full");
  ASSERT_THAT(answers, SizeIs(1));
  EXPECT_EQ(answers[0].outcome, Answer::Outcome::kFailed);
  EXPECT_EQ(answers[0].problem, "step 7 was not saved: the disk is full");
}

TEST_F(Desk, NeverCallsASaveDoneWhenTheJobEndsWithoutIt) {
  order_pinned_save();
  desk.close(ExitCode::kNonFinite, "the state is not finite");
  ASSERT_THAT(answers, SizeIs(1));
  EXPECT_EQ(answers[0].outcome, Answer::Outcome::kTooLate);
}

TEST_F(Desk, KeepsTheWholeCurveInABoundedNumberOfMeans) {
  for (std::int64_t step = 1; step <= 2000; ++step) {
    desk.observe({{{.step = step, .loss = static_cast<double>(step), .step_ms = 1}}});
  }
  const messages::LossCurve curve = desk.status().curve;
  EXPECT_EQ(curve.stride, 4);
  ASSERT_THAT(curve.points, SizeIs(500));
  EXPECT_DOUBLE_EQ(curve.points.front(), 2.5);
  EXPECT_DOUBLE_EQ(curve.points.back(), 1998.5);
}

}  // namespace
}  // namespace troupe::actors
