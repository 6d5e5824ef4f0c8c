// The weights in a Hugging Face folder, as troupe's parameters. All of this throws InputError, with
// the names, for files that are damaged or do not hold exactly the model.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/restore.h"
#include "checkpoint/safetensors.h"
#include "training/hub/tensor_names.h"

namespace troupe::training::hub {

/// For a `config` that would tie the output layer: false if the folder has one of its own.
/// Reads any copies of the embeddings to compare them, so one rank should ask.
bool output_is_tied(FileSystem& fs, const Path& folder, const compute::ModelConfig& config);

class Weights {
 public:
  /// Reads only the files' headers. `config` is resolved.
  Weights(FileSystem& fs, const Path& folder, const compute::ModelConfig& config);

  /// Fills the request's pieces. It reads no other rows, and holds a few MiB for each thread.
  void read(const checkpoint::RestoreRequest& request) const;

  struct Source {
    TensorLink link;
    checkpoint::StoredTensor tensor;
  };

 private:
  /// By parameter.
  std::map<std::string, std::vector<Source>> sources_;
};

}  // namespace troupe::training::hub
