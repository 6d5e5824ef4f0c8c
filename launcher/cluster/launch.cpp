// troupe launch CLUSTER.toml [CONFIG.toml] [section.key=value ...] [--dry-run]
// troupe supervise OPTIONS -- COMMAND...
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "checkpoint/catalog.h"
#include "checkpoint/retry.h"
#include "data/file_patterns.h"
#include "diagnostics/log.h"
#include "launcher/cluster/hosts.h"
#include "launcher/cluster/job_command.h"
#include "launcher/cluster/slurm.h"
#include "launcher/commands.h"
#include "launcher/job_environment.h"
#include "launcher/signals.h"
#include "training/settings_request.h"

namespace troupe::launcher {
namespace {

/// Starting MPI may take longer than a short `parallel.timeout_s`.
constexpr double kLeastSilenceSeconds = 60;

/// Makes RUN/logs. What a mistyped command leaves empty of it goes again.
class LogFolder {
 public:
  LogFolder(FileSystem& fs, const Path& run) : fs_(fs) {
    checkpoint::check_can_hold_run(fs, run);
    for (Path folder = run / "logs"; !exists(fs, folder); folder = parent_of(folder)) {
      made_.push_back(folder);
    }
    make_directories(fs, run / "logs");
  }
  ~LogFolder() {
    for (const Path& path : made_) checkpoint::try_to([&] { fs_.remove(path); });
  }
  LogFolder(const LogFolder&) = delete;
  LogFolder& operator=(const LogFolder&) = delete;

  /// Makes a file that goes with this object too, unless it is kept.
  void add(const Path& file, std::string_view contents) {
    made_.insert(made_.begin(), file);
    write_file(fs_, file, contents);
  }

  void keep() { made_.clear(); }

 private:
  FileSystem& fs_;
  std::vector<Path> made_;
};

/// So that a slip shows before the wait in the queue. The nodes may have files that this host
/// lacks.
void warn_of_missing_data(FileSystem& fs, const training::DataSettings& data) {
  try {
    if (!data.train.empty()) data::find_files(fs, data.train);
  } catch (const Error& error) {
    diagnostics::log().warning(fmt::format("data.train, as seen from here: {}", error.what()));
  }
}

Invocation under_supervisor(const Cluster& cluster, const Supervision& supervision,
                            Invocation job) {
  Words words = {cluster.program, "supervise", "--dir=" + supervision.run.string(),
                 fmt::format("--restarts={}", supervision.restarts),
                 fmt::format("--silence={}", supervision.silence.count())};
  if (supervision.time_limit > Seconds(0)) {
    words.push_back(fmt::format("--time-limit={}", supervision.time_limit.count()));
  }
  words.emplace_back("--");
  job.words.insert(job.words.begin(), words.begin(), words.end());
  return job;
}

/// What `--dry-run` prints; under Slurm, the batch script.
std::string script_for(const Cluster& cluster, const Supervision& supervision,
                       const Words& settings) {
  const Invocation job = job_command(cluster, settings);
  if (cluster.kind == Cluster::Kind::kSlurm) {
    return batch_script(cluster, supervision.run, under_supervisor(cluster, supervision, job));
  }
  return fmt::format(
      "# To save and leave, this takes SIGUSR1. troupe launch turns Ctrl-C and SIGTERM into "
      "that.\n{}\n",
      shell_line(job));
}

/// `settings` must have been found valid.
bool begins_with_file(FileSystem& fs, const Words& settings) {
  return !settings.empty() &&
         (settings.front().find('=') == std::string::npos ||
          (settings.front().ends_with(".toml") && exists(fs, settings.front())));
}

struct LaunchArguments {
  std::string cluster_file;
  Words settings;
  bool dry_run = false;
};

ExitCode launch(LaunchArguments arguments) {
  if (launched_rank()) {
    throw InputError(
        "troupe launch starts the ranks itself; under mpirun or srun use troupe train");
  }
  FileSystem& fs = local_file_system();
  const Cluster cluster = read_cluster(fs, arguments.cluster_file);
  const training::SettingsRequest request(fs, arguments.settings);
  const training::Settings& given = request.given();
  // So that a console here reaches a job that has only one host, too.
  if (cluster.kind != Cluster::Kind::kLocal && given.run.listen.empty()) {
    arguments.settings.emplace_back("run.listen=0.0.0.0");
  }
  const Supervision supervision{
      .run = given.run.dir,
      .restarts = cluster.restarts,
      .silence = Seconds(std::max(given.parallel.timeout_s, kLeastSilenceSeconds)),
      .time_limit = Seconds(given.run.time_limit)};

  Words& settings = arguments.settings;
  if (arguments.dry_run) {
    fmt::print("{}", script_for(cluster, supervision, settings));
    return ExitCode::kSuccess;
  }

  LogFolder logs(fs, supervision.run);
  // Or a restart would take on whatever the file has been edited into for the next experiment.
  const Path copy = supervision.run / "logs" / fmt::format("launch-{}.toml", unique_suffix());
  const bool has_file = begins_with_file(fs, settings);
  const bool batch = cluster.kind == Cluster::Kind::kSlurm;
  if (has_file || !batch) {
    logs.add(copy, has_file ? read_file(fs, std::exchange(settings.front(), copy)) : "");
  }
  if (batch) {
    warn_of_missing_data(fs, given.data);
    submit(fs, cluster, supervision.run, script_for(cluster, supervision, settings));
    logs.keep();
    return ExitCode::kSuccess;
  }
  catch_signals();
  defer_signals();
  Supervisor supervisor(fs, supervision, asked_to_leave());
  return run_on_hosts(cluster, settings, copy, supervisor);
}

struct SuperviseArguments {
  std::string dir;
  std::int64_t restarts = 0;
  double silence = 0;
  double time_limit = 0;
  Words command;
};

ExitCode supervise(const SuperviseArguments& arguments) {
  catch_signals();
  defer_signals();
  FileSystem& fs = local_file_system();
  const Path run = arguments.dir;
  const Path tally_file = run / "logs" / fmt::format("slurm-{}.tries", slurm_job_id());
  const LogFolder logs(fs, run);
  Supervisor supervisor(fs,
                        {.run = run,
                         .restarts = arguments.restarts,
                         .silence = Seconds(arguments.silence),
                         .time_limit = Seconds(arguments.time_limit),
                         .tally_file = tally_file},
                        asked_to_leave());
  return run_in_allocation({arguments.command}, supervisor);
}

void add_supervise_command(Command& program) {
  const auto given = std::make_shared<SuperviseArguments>();
  program.subcommand("supervise", "What launch's batch script runs: restart and requeue a job.")
      .required("--dir", &given->dir, "run.dir")
      .required("--restarts", &given->restarts, "The most in a row with no new checkpoint")
      .required("--silence", &given->silence, "Seconds after which a lifeless job is ended")
      .optional("--time-limit", &given->time_limit, "run.time_limit, in seconds")
      .required("COMMAND", &given->command, "After --, the command that starts the ranks")
      .action([given] { return supervise(*given); });
}

}  // namespace

void add_launch_command(Command& program) {
  const auto given = std::make_shared<LaunchArguments>();
  program
      .subcommand("launch", "Train on this machine, over ssh or under Slurm, and restart failures.")
      .required("CLUSTER", &given->cluster_file, "A cluster file, as in cluster-configs/")
      .optional("SETTINGS", &given->settings, "[CONFIG.toml] [section.key=value ...], as for train")
      .flag("--dry-run", &given->dry_run, "Print the mpirun line or the batch script, and stop")
      .action([given] { return launch(*given); });
  add_supervise_command(program);
}

}  // namespace troupe::launcher
