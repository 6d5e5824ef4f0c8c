// Running the troupe program as a user would, alone or under a real mpirun.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/scratch_dir.h"

namespace troupe {

using Arguments = std::vector<std::string>;

/// `first`, then `second`. Of two values for one setting, the later wins.
Arguments operator+(Arguments first, const Arguments& second);

/// As a number of ranks: without mpirun.
inline constexpr int kAlone = 0;

/// The command line that runs `troupe ARGUMENTS...` on so many ranks of this host.
Arguments troupe_command(const Arguments& arguments, int ranks = kAlone);

struct Outcome {
  /// 128 plus the number of a signal that ended the process.
  int code = 0;
  std::string out;
  std::string err;
};

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);

/// Waits until `condition` holds. Throws Error, naming `what`, after two minutes.
void wait_until(const std::string& what, const std::function<bool()>& condition);

/// A child process whose output is collected. It is killed, with its ranks, if it outlives this.
class Process {
 public:
  /// `environment` holds "NAME=value" items to add.
  explicit Process(const Arguments& command, const Arguments& environment = {});
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// Under mpirun: waits until that rank exists.
  [[nodiscard]] pid_t pid_of_rank(int rank) const;

  /// So far.
  [[nodiscard]] std::string out() const;
  [[nodiscard]] std::string err() const;
  [[nodiscard]] bool running();

  /// Waits until `condition` holds. Throws Error, with the output, if the process ends first.
  void await(const std::string& what, const std::function<bool()>& condition);
  /// Waits for `text` on either stream.
  void await_text(const std::string& text);
  Outcome wait();
  /// SIGKILL to the process and its children, as when their host dies. Returns once all are dead.
  void kill_all();

 private:
  ScratchDir scratch_;
  pid_t pid_ = 0;
  std::optional<int> code_;
};

Outcome run_troupe(const Arguments& arguments, int ranks = kAlone);

int count_of(std::string_view text, std::string_view part);

}  // namespace troupe
