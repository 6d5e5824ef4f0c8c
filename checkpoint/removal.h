// Taking checkpoints out of a run's folder so that neither a crash nor a racing pin loses one.
#pragma once

#include <cstdint>

#include <string>
#include <vector>

#include "checkpoint/retry.h"
#include "core/file_system.h"

namespace troupe::checkpoint {

struct Removal {
  enum class Outcome : std::uint8_t { kRemoved, kMissing, kPinned, kForeign };

  Outcome outcome = Outcome::kRemoved;
  /// If it was spared, a sentence that says so and why.
  std::string explanation;
};

/// Whatever leaves the run's folder is first renamed into a scratch folder inside it. So a job that
/// has lost its scratch folder can remove nothing, and what a crash leaves there can be put back.
class Remover {
 public:
  Remover(FileSystem& fs, Path run, Path scratch, Patience patience);

  /// Removes the folder RUN/`name`, unless it is pinned or holds a file that is no checkpoint's.
  Removal remove(const std::string& name);
  /// Removes only its train_ds files, unless it is pinned.
  Removal remove_data_state(const std::string& name);
  /// Moves it to RUN/set-aside/ and returns its new path.
  Path set_aside(const std::string& name);

  /// Puts back what unfinished removals hold, here and in the scratch folders of dead jobs and
  /// commands, and deletes the rest of those folders. Returns the names that it put back.
  std::vector<std::string> reclaim();

 private:
  [[nodiscard]] Removal examine(const Path& folder, const std::string& name) const;
  Path hold(const std::string& name);
  void put_back(const Path& held, const Path& home);
  void destroy(const Path& held);
  void settle(const Path& scratch, std::vector<std::string>& restored);

  FileSystem& fs_;
  Path run_;
  Path scratch_;
  Patience patience_;
};

/// The same two removals for a folder anywhere, safe beside a running job.
Removal remove_checkpoint(FileSystem& fs, const Path& checkpoint);
Removal remove_data_state(FileSystem& fs, const Path& checkpoint);

/// Moves into `scratch` the scratch folders that those two left in `run` when interrupted.
void adopt_stray_removals(FileSystem& fs, const Path& run, const Path& scratch);

}  // namespace troupe::checkpoint
