// Orders and the watchdog, while a rank is held up in the middle of a step.
#include <future>
#include <thread>

#include "actors/console_link.h"
#include "actors/watched_communicator.h"
#include "checkpoint/names.h"
#include "compute/parallel/solo_communicator.h"
#include "tests/actors/sabotaged_job.h"

namespace troupe::actors {
namespace {

using messages::Answer;
using messages::Order;
using namespace std::chrono_literals;

/// Calls `hold` once, on that rank and in the forward pass of that step.
Sabotage hold_up(int rank, std::int64_t step, const std::function<void()>& hold) {
  return [=](compute::SabotagedBackend& backend, const training::Trainer& trainer) {
    if (backend.collectives().rank() != rank) return;
    backend.armed = [=, &trainer, is_done = false]() mutable {
      if (trainer.step() + 1 == step && !std::exchange(is_done, true)) hold();
      return false;
    };
  };
}

messages::ConsoleReply ask(
    Job& job, const messages::ConsoleRequest& request,
    const std::function<void()>& while_waiting = [] {}) {
  const Path file = Path("/run") / checkpoint::kConsoleFile;
  return ConsoleClient(ConsoleAddress::from_text(read_file(job.fs, file)))
      .ask(request, while_waiting);
}

messages::Status status_of(Job& job) {
  return std::get<messages::Status>(ask(job, messages::StatusRequest{}));
}

/// Trains, with an order that reaches the job during `step`.
Answer order_during(Job& job, std::int64_t step, const Order& order) {
  std::future<messages::ConsoleReply> reply;
  std::atomic<bool> is_sent = false;
  const ExitCode code = job.train(hold_up(0, step, [&] {
    reply =
        std::async(std::launch::async, [&] { return ask(job, order, [&] { is_sent = true; }); });
    wait_until("the order", [&] { return is_sent.load(); });
    status_of(job);  // The coordinator answers it after it has passed the order on.
  }));
  EXPECT_EQ(code, ExitCode::kSuccess);
  return std::get<Answer>(reply.get());
}

TEST(Orders, TakeEffectOnAllRanksWithinTwoSteps) {
  const Arguments constant = {"optimizer.schedule=constant", "optimizer.warmup_steps=0"};
  Job job(constant);
  const Answer answer =
      order_during(job, 2, {.kind = Order::Kind::kRate, .text = "optimizer.lr=0\n"});
  ASSERT_THAT(answer.step, testing::AnyOf(2, 3));

  // With a rate of 0, every rank's weights stay as they were after that step.
  Job reference(constant + Arguments{"train.stop_at=" + std::to_string(answer.step)});
  reference.train();
  EXPECT_THAT(differences(job.state(5), reference.state(answer.step)),
              testing::Each(testing::ContainsRegex("OPTIMIZER_SLOT|^optimizer/|^step/")));
}

TEST(Orders, APauseInTheLastStepFailsAndIsNotLeftForTheNextJob) {
  Job job;
  const Answer answer = order_during(job, 5, {.kind = Order::Kind::kPause});
  EXPECT_EQ(answer.outcome, Answer::Outcome::kFailed);
  EXPECT_EQ(answer.problem, "the job will take no further step");
  EXPECT_THAT(job.saved(), testing::ElementsAre(5));
  EXPECT_THAT(training::read_journal(job.fs, "/run"), testing::Not(testing::HasSubstr("pause")));
}

TEST(Status, MarksARankThatIsSteadilySlower) {
  Job job({"train.steps=100000"});
  std::jthread console([&] {
    wait_until("the job", [&] { return exists(job.fs, Path("/run") / checkpoint::kConsoleFile); });
    messages::Status status;
    wait_until("every rank's pace", [&] {
      std::this_thread::sleep_for(100ms);
      status = status_of(job);
      return std::ranges::all_of(status.ranks, [](auto& rank) { return rank.latest.work_ms > 0; });
    });
    EXPECT_GT(status.ranks.at(1).slowdown.value_or(0), 1.2);
    job.asked_to_leave = true;
  });
  job.train([](compute::SabotagedBackend& backend, const training::Trainer& /*trainer*/) {
    if (backend.collectives().rank() != 1) return;
    backend.armed = [] {
      std::this_thread::sleep_for(20ms);
      return false;
    };
  });
}

TEST(Status, LeavesADevicesWaitsOutOfItsRanksWork) {
  Vitals vitals(0);
  compute::SoloCommunicator alone;
  WatchedCommunicator communicator(alone, vitals);
  const auto pace = [&](double share_waited) {
    for (int step = 0; step < 11; ++step) {
      vitals.enter(messages::Phase::kTraining, step);
      const auto start = std::chrono::steady_clock::now();
      std::this_thread::sleep_for(10ms);
      const Seconds time = std::chrono::steady_clock::now() - start;
      communicator.note_device_wait(share_waited * time.count());
      vitals.end_step(1000 * time.count());
    }
    return vitals.heartbeat(1s).work_ms;
  };
  EXPECT_GE(pace(0), 10);
  EXPECT_LT(pace(1), 5);
}

void work_for(std::chrono::milliseconds time) {
  for (const auto end = std::chrono::steady_clock::now() + time;
       std::chrono::steady_clock::now() < end;) {
    std::this_thread::sleep_for(10ms);
  }
}

class Watchdog : public testing::Test {
 protected:
  Watchdog() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  Job job_{{"parallel.timeout_s=2"}};
};

TEST_F(Watchdog, NamesRankZeroWhenItsWorkerHangsAndItsHeartbeatsGoOn) {
  EXPECT_EXIT(job_.train(hold_up(0, 3, [] { std::this_thread::sleep_for(1min); })),
              testing::ExitedWithCode(1),
              "rank 0 on .*last seen training after step 2. has done nothing for 2 s");
}

TEST_F(Watchdog, NamesARankThatIsBusyAndGetsNowhere) {
  EXPECT_EXIT(job_.train(hold_up(2, 3, [] { work_for(1min); })), testing::ExitedWithCode(1),
              "rank 2 on .* has got no further");
}

TEST_F(Watchdog, BearsWithAStepThatOutlastsTheTimeout) {
  EXPECT_EQ(job_.train(hold_up(1, 1, [] { work_for(2600ms); })), ExitCode::kSuccess);
}

}  // namespace
}  // namespace troupe::actors
