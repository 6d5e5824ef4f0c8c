// What the files of `troupe ckpt` share.
#pragma once

#include "launcher/report.h"

namespace troupe::launcher {

inline constexpr const char* kCheckpointHelp =
    "A run (its newest checkpoint), RUN@best, RUN@N, a checkpoint's folder or a TensorFlow prefix";

/// ls, show, cat, verify, tree and diff.
void add_ckpt_readers(Command& ckpt);
/// merge, pin, unpin, rm, rewind and average.
void add_ckpt_writers(Command& ckpt);

// The commands that the console has too. The list's first lines are its checkpoints', in order.
Report list_checkpoints(const std::string& run);
Report pin_checkpoint(const std::string& name, const std::string& text);
Report unpin_checkpoint(const std::string& name);
Report remove_checkpoint(const std::string& name);

}  // namespace troupe::launcher
