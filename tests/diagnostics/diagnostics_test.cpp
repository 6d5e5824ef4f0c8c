#include <gmock/gmock.h>

#include <cmath>
#include <cstdio>

#include "diagnostics/log.h"
#include "diagnostics/metrics_file.h"
#include "diagnostics/progress.h"
#include "tests/support/scratch_dir.h"

namespace troupe::diagnostics {
namespace {

using testing::EndsWith;

StepRecord record(std::int64_t step, double step_ms = 500) {
  return {.step = step, .loss = 2.5, .lr = 0.1, .grad_norm = 3, .step_ms = step_ms, .tokens = 1000};
}

TEST(MetricsFile, WritesALineAStepWithNullForNaN) {
  const ScratchDir dir;
  StepRecord evaluated = record(2);
  evaluated.score = {NAN, 1, 0.5, NAN, NAN};
  MetricsFile(local_file_system(), dir / "m").append(std::vector{record(1), evaluated});
  const std::string rest =
      R"("loss":2.5,"lr":0.1,"grad_norm":3.0,"step_ms":500.0,"tokens_per_s":2000.0,)"
      R"("save_wait_ms":0.0)";
  EXPECT_EQ(read_file(local_file_system(), dir / "m"),
            "{\"step\":1," + rest + "}\n{\"step\":2," + rest +
                ",\"eval_loss\":null,\"eval_accuracy\":0.5}\n");
}

TEST(RewindMetrics, TakesLaterAndTornLinesOff) {
  std::string metrics = "{\"step\":1}\n{\"step\": 2}\n{\"step\":3}\n\n{\"step\":1";
  EXPECT_EQ(rewind_metrics(metrics, 2), "{\"step\":3}\n\n{\"step\":1");
  EXPECT_EQ(metrics, "{\"step\":1}\n{\"step\": 2}\n");
  EXPECT_EQ(rewind_metrics(metrics, 7), "");
  EXPECT_EQ(rewind_metrics(metrics, 0), "{\"step\":1}\n{\"step\": 2}\n");
  EXPECT_EQ(metrics, "");
}

TEST(RewindMetrics, EndsTheLastLineAndAddsAnEvaluationToItsOwnStepOnly) {
  std::string metrics = "{\"step\":1}\n{\"step\":2}";
  const Score only_loss{0.5, 0, NAN, NAN, NAN};
  rewind_metrics(metrics, 3, only_loss);
  EXPECT_EQ(metrics, "{\"step\":1}\n{\"step\":2}\n");
  rewind_metrics(metrics, 2, only_loss);
  EXPECT_EQ(metrics,
            "{\"step\":1}\n{\"step\":2,\"eval_loss\":0.5,\"eval_neg_log_perplexity\":-0.5}\n");
}

class Screen : public testing::Test {
 protected:
  ~Screen() override { std::fclose(file_); }
  [[nodiscard]] std::string shown() const {
    return read_file(local_file_system(), dir_ / "screen");
  }

  ScratchDir dir_;
  std::FILE* file_ = std::fopen((dir_ / "screen").c_str(), "w");
  Log log_{file_, file_};
};

TEST_F(Screen, TheFileGetsEarlierLinesButNoStatus) {
  log_.allow_status();
  log_.info("early");
  log_.copy_to(local_file_system().open_to_append(dir_ / "log"));
  log_.status("busy");
  log_.warning("late");
  const std::string logged = read_file(local_file_system(), dir_ / "log");
  EXPECT_THAT(logged, testing::MatchesRegex("[-0-9: ]+ early\n[-0-9: ]+ warning: late\n"));
  EXPECT_THAT(shown(), EndsWith("warning: late\n\r\x1b[K\x1b[?7lbusy\x1b[?7h"));
}

TEST_F(Screen, OtherRanksShowOnlyErrorsAndControlCharactersAreSpelledOut) {
  log_.show_only_errors();
  log_.info("news");
  log_.warning("worry");
  log_.error("é \x1b[2J \xc2\x9b\r");
  EXPECT_EQ(shown(), "error: é \\x1b[2J \\xc2\\x9b\\x0d\n");
}

TEST_F(Screen, ProgressGivesPlainLinesEveryFewSecondsAndForgetsTheFirstStepsPace) {
  Progress progress(log_, 13, 100);
  progress.add(std::vector{record(1, 10'000)});
  for (int step = 2; step <= 13; ++step) progress.add(std::vector{record(step)});
  EXPECT_EQ(shown(),
            "step 1/100  loss 2.5000  100 tokens/s  2m 00s left\n"
            "step 11/100  loss 2.5000  2,000 tokens/s  1s left\n"
            "step 13/100  loss 2.5000  2,000 tokens/s\n");
}

TEST(FormatDuration, UsesTheTwoLargestUnits) {
  EXPECT_EQ(format_duration(59.6), "1m 00s");
  EXPECT_EQ(format_duration(5 * 3600 + 125), "5h 02m");
  EXPECT_EQ(format_duration(12 * 86400 + 3 * 3600), "12d 03h");
}

}  // namespace
}  // namespace troupe::diagnostics
