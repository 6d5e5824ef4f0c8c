// Which of transformers' tensors holds which rows of which of troupe's parameters.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compute/models/model_config.h"
#include "core/shape.h"

namespace troupe::training::hub {

inline constexpr std::string_view kOutputTensor = "lm_head.weight";
inline constexpr std::string_view kEmbeddingParameter = "embedding/tokens";

struct TensorLink {
  /// As transformers saves a model with its output layer.
  std::string tensor;
  std::string parameter;
  Range rows;
  /// 0 for a vector.
  std::int64_t columns = 0;
  /// GPT-2 stores its matrices as [inputs, outputs].
  bool transposed = false;

  [[nodiscard]] std::int64_t row_size() const { return columns > 0 ? columns : 1; }
  /// As the file has it.
  [[nodiscard]] Shape shape() const {
    if (columns == 0) return {rows.size()};
    return transposed ? Shape{columns, rows.size()} : Shape{rows.size(), columns};
  }
};

/// For a resolved gpt2, llama or t5. The embeddings come first, and the links of one parameter
/// follow each other in the order of their rows.
std::vector<TensorLink> tensor_links(const compute::ModelConfig& config);

/// What a tensor is called whether or not the model was saved with its output layer.
std::string_view bare_name(std::string_view tensor);

/// Whether transformers ties the tensor to the embeddings, in a model that ties its output layer.
bool repeats_embeddings(std::string_view tensor);

/// Whether some versions of transformers saved the tensor although none uses it as a weight.
bool is_leftover(std::string_view tensor);

}  // namespace troupe::training::hub
