// The names of the files and folders that troupe makes in a run's folder.
#pragma once

#include <string>
#include <string_view>

#include "checkpoint/save_attempt.h"
#include "core/file_system.h"

namespace troupe::checkpoint {

// In the run's folder.
inline constexpr std::string_view kCheckpointPrefix = "checkpoint_";
inline constexpr std::string_view kJobPrefix = ".job-";
inline constexpr std::string_view kStateFile = "checkpoint";
/// A live job's address and key, which only the owner can read.
inline constexpr const char* kConsoleFile = "console.key";
inline constexpr std::string_view kSetAsideFolder = "set-aside";
inline constexpr std::string_view kPendingRewindFile = ".rewinding";

// In a checkpoint.
inline constexpr std::string_view kBundleName = "ckpt";
inline constexpr std::string_view kManifestFile = "manifest";
inline constexpr std::string_view kSettingsFile = "config.toml";
inline constexpr std::string_view kDataStatePrefix = "train_ds";
inline constexpr std::string_view kDataStateFile = "train_ds-00000-of-00001";
inline constexpr std::string_view kPinFile = "PINNED";
inline constexpr std::string_view kRewindFile = "rewind";
inline constexpr std::string_view kWorkerPrefix = "worker_";

// In a job's folder.
inline constexpr std::string_view kSavePrefix = "save-";

inline Path job_folder(const Path& run, const std::string& job) {
  return run / (std::string(kJobPrefix) + job);
}

/// The folder that becomes the checkpoint.
inline Path save_folder(const Path& run, const SaveAttempt& attempt) {
  return job_folder(run, attempt.job) / (std::string(kSavePrefix) + std::to_string(attempt.number));
}

inline Path worker_folder(const Path& run, const SaveAttempt& attempt, int rank) {
  return save_folder(run, attempt) / (std::string(kWorkerPrefix) + std::to_string(rank));
}

}  // namespace troupe::checkpoint
