// Writing a model as a Hugging Face folder.
#pragma once

#include <cstdint>
#include <string>

#include "core/dtype.h"
#include "core/file_system.h"

namespace troupe::training::hub {

struct ExportOptions {
  DType dtype = DType::kFloat32;
  /// Weights of more bytes are cut into several files.
  std::int64_t file_bytes = 5'000'000'000;
  /// For a model that carries none.
  std::string tokenizer;
};

struct Exported {
  /// The checkpoint or folder that was read.
  Path source;
  std::int64_t bytes = 0;
  std::int64_t weight_files = 0;
  bool has_tokenizer = false;
};

/// Writes `model`, any MODEL, to the folder `out`, which must be new or empty. A new one appears
/// whole, and an empty one gets its config.json last. Holds one parameter at a time.
///
/// Throws InputError, also for a weight that is not finite in `dtype`; DamageError; or IoError.
/// It then takes away what it wrote.
Exported export_model(FileSystem& fs, const std::string& model, const Path& out,
                      const ExportOptions& options);

}  // namespace troupe::training::hub
