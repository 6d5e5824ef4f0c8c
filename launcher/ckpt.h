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

}  // namespace troupe::launcher
