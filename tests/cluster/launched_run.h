#pragma once

#include <fmt/core.h>

#include "tests/end_to_end/expectations.h"

namespace troupe {

/// Everything that a shell, mpirun or sbatch could take for more than text.
inline constexpr const char* kAwkwardText = R"(a b'c"d$(touch hit)`touch hit`;%j #*\é)";

/// A TrainingRun that `troupe launch` starts.
class LaunchedRun : public TrainingRun {
 public:
  explicit LaunchedRun(const std::string& cluster, const Arguments& settings = {})
      : TrainingRun(settings), cluster_file_(files.write("cluster.toml", cluster)) {}

  /// It runs in `files`, and finds the programs of `fake` first.
  [[nodiscard]] Arguments launch(const Arguments& settings = {}) const {
    Arguments words = command(settings);
    words[1] = "launch";
    words.insert(words.begin() + 2, cluster_file_);
    return among_fakes(words);
  }

  [[nodiscard]] Arguments among_fakes(const Arguments& words) const {
    return Arguments{"sh", "-c", R"(cd "$0" && PATH=$0/bin:$PATH exec "$@")", files.path()} + words;
  }

  /// Stands a script in for a program. Each call adds its arguments to the file NAME.calls.
  void fake(const std::string& name, const std::string& script) const {
    std::filesystem::permissions(
        files.write("bin/" + name,
                    fmt::format("#!/bin/sh\necho \"$*\" >>{}.calls\n{}\n", name, script)),
        std::filesystem::perms::owner_all);
  }

  /// A line for each.
  [[nodiscard]] std::string calls(const std::string& name) const {
    const Path file = files / (name + ".calls");
    return std::filesystem::exists(file) ? contents(file) : "";
  }

  /// Waits until the job has started `count` times, and has saved since the last.
  void await_training(Process& job, int count) const {
    job.await("a start", [&] { return count_of(job.out(), " parameters, in ") >= count; });
    job.await("a save", [&, before = newest_step()] { return newest_step() > before; });
  }

 private:
  std::string cluster_file_;
};

}  // namespace troupe
