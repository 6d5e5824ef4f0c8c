#include "launcher/cluster/presence.h"

#include "checkpoint/retry.h"
#include "core/error.h"

namespace troupe::launcher {
namespace {

constexpr std::chrono::seconds kLease{3};

Path folder_in(const Path& run) { return run / "logs" / ".supervisor"; }

}  // namespace

Presence::Presence(FileSystem& fs, const Path& run) : fs_(fs), folder_(folder_in(run)) {
  try {
    make_directories(fs, folder_);
    lock_.emplace(fs, folder_, kLease, [](const std::string& /*line*/) {});
    // The lock has moved those of dead supervisors into its own folder.
    for (const std::string& name : fs.list(lock_->folder())) {
      if (is_directory(fs, lock_->folder() / name)) remove_tree(fs, lock_->folder() / name);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): see the class.
  }
}

Presence::~Presence() {
  lock_.reset();
  checkpoint::try_to([this] { fs_.remove(folder_); });
}

bool is_supervised(FileSystem& fs, const Path& run) {
  bool is_alive = false;
  checkpoint::try_to([&] { is_alive = checkpoint::has_live_job(fs, folder_in(run)); });
  return is_alive;
}

}  // namespace troupe::launcher
