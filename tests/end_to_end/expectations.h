#pragma once

#include <gmock/gmock.h>
#include <sys/resource.h>

#include "tests/support/training_run.h"

namespace troupe {

using testing::Contains;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::Pointwise;
using testing::StartsWith;

/// So many steps that only the test ends the job.
inline constexpr const char* kEndless = "train.steps=100000000";

inline std::string stop_at(std::int64_t step) { return "train.stop_at=" + std::to_string(step); }

/// The process failed with `code`, and said `cause` in its one error.
inline void expect_failure(const Outcome& outcome, int code, const std::string& cause) {
  EXPECT_EQ(outcome.code, code) << outcome;
  EXPECT_EQ(count_of(outcome.err, "error: "), 1) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr(cause));
}

/// The same checkpoint at `step` and the same metrics, bit for bit.
inline void expect_same_bits(const TrainingRun& run, const TrainingRun& reference,
                             std::int64_t step) {
  EXPECT_THAT(differences(run.state(step), reference.state(step)), IsEmpty());
  EXPECT_EQ(untimed(run.metrics()), untimed(reference.metrics()));
}

/// From now on the process cannot write a file larger than `bytes`.
inline void limit_file_size(pid_t process, rlim_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  limit.rlim_cur = std::min(bytes, limit.rlim_max);
  ASSERT_EQ(prlimit(process, RLIMIT_FSIZE, &limit, nullptr), 0);
}

/// The names in a folder.
inline std::vector<std::string> listing(const Path& folder) {
  return local_file_system().list(folder);
}

inline std::string contents(const Path& file) { return read_file(local_file_system(), file); }

}  // namespace troupe
