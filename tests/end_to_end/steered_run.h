#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "core/error.h"
#include "tests/end_to_end/expectations.h"

namespace troupe {

/// An endless run, and its console.
class SteeredRun : public TrainingRun {
 public:
  explicit SteeredRun(const Arguments& settings = {})
      : TrainingRun(Arguments{kEndless, "optimizer.warmup_steps=0"} + settings) {}

  /// Returns once the job answers.
  void launch(const Arguments& settings = {}, int ranks = kAlone) {
    job_.emplace(command(settings, ranks));
    job().await("the console to be let in", [&] { return !ask({"status"})["ranks"].empty(); });
  }

  Process& job() { return job_.value(); }  // NOLINT(bugprone-unchecked-optional-access)

  [[nodiscard]] Outcome console(const Arguments& words) const {
    return run_troupe(Arguments{"console", dir()} + words);
  }

  /// Throws Error unless the command succeeds.
  nlohmann::json ask(const Arguments& words) const {  // NOLINT(modernize-use-nodiscard)
    local_file_system().make_directory(dir());
    const Outcome outcome = console(words + Arguments{"--json"});
    if (outcome.code != 0) throw Error(words[0] + " failed: " + outcome.err);
    return nlohmann::json::parse(outcome.out);
  }

  [[nodiscard]] std::int64_t step() const { return ask({"status"})["step"]; }

  void await_steps(std::int64_t more) {
    job().await("more steps", [&, goal = step() + more] { return step() >= goal; });
  }

 private:
  std::optional<Process> job_;
};

}  // namespace troupe
