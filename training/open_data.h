// Opening data on a job's ranks. All of them call these together.
#pragma once

#include <memory>

#include "compute/parallel/communicator.h"
#include "training/settings_request.h"

namespace troupe::training {

/// The ranks, with `threads` each or, for 0, with their parts of the cores. It logs its progress.
data::Crew crew_of(compute::Communicator& communicator, std::int64_t threads);

/// What `settings` hold out, for the saved model in `folder` whose tokenizer is in `tokenizer`
/// (empty if it has none, and `data.tokenizer` too for a published model that lacks one).
/// `expected` is as for data::open_held_out. It reuses the tokens that the model's run keeps of its
/// own held-out data, and makes any others in a temporary folder. Logs the examples that it leaves
/// out. Throws JobError, also if nothing is held out.
std::unique_ptr<data::BatchSource> open_held_out(FileSystem& fs,
                                                 compute::Communicator& communicator,
                                                 const Settings& settings, const Path& folder,
                                                 const Path& tokenizer,
                                                 const data::Fingerprint& expected);

}  // namespace troupe::training
