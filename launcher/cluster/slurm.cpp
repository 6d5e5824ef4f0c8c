#include "launcher/cluster/slurm.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <sstream>
#include <thread>
#include <utility>

#include "diagnostics/log.h"

namespace troupe::launcher {
namespace {

using diagnostics::log;

// ---- The script

/// sbatch has a parser of its own, which knows quotes, backslashes and comments.
std::string sbatch_line(const std::string& option) {
  if (is_made_of(option, "_-+=.,/:@%")) return "#SBATCH " + option + "\n";
  const std::size_t value = option.find('=') + 1;
  std::string line = "#SBATCH " + option.substr(0, value) + '"';
  for (const unsigned char letter : option.substr(value)) {
    if (std::iscntrl(letter) != 0) {
      throw InputError(fmt::format("sbatch cannot take the control character in {:?}", option));
    }
    if (letter == '"' || letter == '\\') line += '\\';
    line += letter;
  }
  return line + "\"\n";
}

/// Slurm expands what follows a % in it, unless there is a backslash anywhere.
std::string output_pattern(const Path& run) {
  const std::string folder = std::filesystem::absolute(run / "logs");
  const char special = folder.find('\\') == std::string::npos ? '%' : '\\';
  std::string pattern;
  for (const char letter : folder) pattern.append(letter == special ? 2 : 1, letter);
  return pattern + (special == '%' ? "/slurm-%j.log" : "/slurm.log");
}

Words sbatch_options(const Cluster& cluster, const Path& run) {
  const SlurmSection& slurm = cluster.slurm;
  Words options = {"--job-name=troupe", fmt::format("--nodes={}", slurm.nodes),
                   fmt::format("--ntasks-per-node={}", cluster.ranks_per_host)};
  const auto add_if_given = [&]<class T>(std::string_view name, const T& value) {
    if (value != T()) options.push_back(fmt::format("--{}={}", name, value));
  };
  add_if_given("gpus-per-node", slurm.gpus_per_node);
  add_if_given("cpus-per-task", slurm.cpus_per_rank);
  add_if_given("mem", slurm.memory);
  add_if_given("time", std::llround(std::ceil(slurm.time / 60)));
  add_if_given("account", slurm.account);
  add_if_given("partition", slurm.partition);
  add_if_given("qos", slurm.qos);
  append(options, {"--output=" + output_pattern(run), "--open-mode=append", "--requeue",
                   fmt::format("--signal=B:USR1@{}", std::llround(slurm.save_time))});
  append(options, slurm.options);
  return options;
}

// ---- Slurm's commands

struct Answer {
  bool succeeded = false;
  std::string out;
  std::string err;
};

Answer ask(const Words& words) {
  const Child child({words}, Child::Output::kKept);
  const auto code = child.wait(std::chrono::minutes(5));
  return {code == 0, child.out(), code ? child.err() : words.front() + " does not answer"};
}

/// The controller is down, or too busy to answer in time.
bool is_outage(const Answer& failed) {
  if (failed.err.find("timed out") != std::string::npos) return true;
  // A line for the primary and for each backup.
  const std::string states = ask({"scontrol", "ping"}).out;
  return states.find("is DOWN") != std::string::npos && states.find("is UP") == std::string::npos;
}

/// Better now than after a day in the queue.
void check_srun_can_start(const std::string& mpi) {
  if (mpi == "mpirun") return;
  const Answer plugins = ask({"srun", "--mpi=list"});
  if (!plugins.succeeded || (plugins.out + plugins.err).find(mpi) != std::string::npos) return;
  throw InputError(fmt::format(
      "`srun --mpi=list` does not offer {}; set slurm.mpi = \"mpirun\" in the cluster file", mpi));
}

struct JobState {
  bool running = false;
  bool timed_out = false;
  /// Chosen for preemption, and in its grace time.
  bool preempted = false;
};

JobState state_of(const std::string& job) {
  std::istringstream fields(insist({"squeue", "--noheader", "--states=all", "--jobs=" + job,
                                    "--Format=State:32,PreemptTime:64,Reason:64"}));
  std::string state;
  std::string preempt_time;
  std::string reason;
  fields >> state >> preempt_time >> reason;
  return {.running = state == "RUNNING",
          .timed_out = state == "COMPLETING" && reason == "TimeLimit",
          .preempted = preempt_time != "N/A" && preempt_time != "None"};
}

/// Slurm lets only a waiting job change its nodes, and gives this one KillWait to do so.
void exclude(const std::string& job, const std::string& host) {
  std::string nodes = insist({"squeue", "--noheader", "--states=all", "--jobs=" + job, "-o", "%x"});
  nodes += (nodes.empty() ? "" : ",") + host.substr(0, host.find('.'));
  const Answer answer = ask({"scontrol", "update", "JobId=" + job, "ExcNodeList=" + nodes});
  log().warning(answer.succeeded ? fmt::format("job {} will not run on {} again", job, host)
                                 : fmt::format("cannot exclude {}: {}", host, answer.err));
}

void requeue(const std::string& job, const std::string& host_to_avoid) {
  log().info(fmt::format("requeueing job {}", job));
  insist({"scontrol", "requeue", job});
  if (!host_to_avoid.empty()) exclude(job, host_to_avoid);
}

}  // namespace

std::string insist(const Words& words, Seconds pause) {
  bool has_warned = false;
  for (int tries_left = 5;; std::this_thread::sleep_for(pause)) {
    const Answer answer = ask(words);
    if (answer.succeeded) return answer.out;
    if (is_outage(answer)) {
      if (!std::exchange(has_warned, true)) log().warning("waiting for Slurm: " + answer.err);
    } else if (tries_left-- == 0) {
      throw Error(fmt::format("{} failed: {}", shell_line(words), answer.err));
    }
  }
}

std::string batch_script(const Cluster& cluster, const Path& run, const Invocation& command) {
  const SlurmSection& slurm = cluster.slurm;
  // `module` is a function that only a login shell is sure to have.
  std::string script = slurm.modules.empty() ? "#!/bin/bash\n" : "#!/bin/bash -l\n";
  for (const std::string& option : sbatch_options(cluster, run)) script += sbatch_line(option);
  script += "\n";
  for (const std::string& line : slurm.setup) script += line + "\n";
  for (const std::string& name : slurm.modules) {
    script += fmt::format("module load {} || exit 2\n", name);
  }
  for (const auto& [name, value] : command.environment) {
    script += fmt::format("export {}={}\n", name, shell_word(value));
  }
  return script + fmt::format("cd {} || exit 2\nexec {}\n",
                              shell_word(std::filesystem::current_path().string()),
                              shell_line(command.words));
}

void submit(FileSystem& fs, const Cluster& cluster, const Path& run, const std::string& script) {
  check_srun_can_start(cluster.slurm.mpi);
  const Path logs = run / "logs";
  const Path file = std::filesystem::absolute(logs / ("slurm-" + unique_suffix()));
  write_file(fs, file, script, /*owner_only=*/true);
  try {
    const Answer answer = ask({"sbatch", "--parsable", file});
    if (!answer.succeeded) throw InputError("Slurm has not taken the job:\n" + answer.err);
    if (!answer.err.empty()) log().warning(answer.err);
    const std::string line = answer.out.substr(answer.out.rfind('\n') + 1);
    const std::string job = line.substr(0, line.find(';'));
    log().info(fmt::format("submitted job {}; its output goes to {}", job, logs.string()));
    fs.rename(file, logs / fmt::format("slurm-{}.sbatch", job));
  } catch (const InputError&) {
    fs.remove(file);
    throw;
  }
}

std::string slurm_job_id() {
  const char* const id = std::getenv("SLURM_JOB_ID");
  if (id == nullptr || !is_made_of(id, "_")) {
    throw InputError("this command is for the batch script that `troupe launch` submits");
  }
  return id;
}

ExitCode run_in_allocation(const Invocation& job, Supervisor& supervisor) {
  const std::string id = slurm_job_id();
  if (supervisor.last_try_vanished() &&
      !supervisor.count_failure({.reason = "its last allocation ended without a warning"})) {
    return ExitCode::kFailure;
  }
  while (true) {
    const JobEnding ending = supervisor.run(job);
    const bool failed = ending.code == ExitCode::kFailure;
    if (!failed && ending.code != ExitCode::kPreempted) return ending.code;

    const JobState state = state_of(id);
    // It was cancelled, or Slurm is requeueing it already.
    if (!state.running && !state.timed_out) return ending.code;
    // Otherwise a job that cannot save within its time would come back for ever.
    const bool counts = !state.preempted && (failed || !supervisor.advanced());
    const JobEnding fruitless = {.reason = "it had to leave before it had saved a new step"};
    if (counts && !supervisor.count_failure(failed ? ending : fruitless)) return ExitCode::kFailure;

    const bool stays = counts && failed && state.running && supervisor.failures_in_a_row() == 1;
    if (stays && supervisor.await_restart()) continue;
    supervisor.note_requeue();  // First, as Slurm ends this process on a requeue.
    requeue(id, counts ? supervisor.host_to_avoid() : "");
    return ending.code;
  }
}

}  // namespace troupe::launcher
