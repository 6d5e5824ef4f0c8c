// The small files of an exported model. Transformers 4 and 5 both read them.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "compute/models/model_config.h"
#include "core/dtype.h"
#include "data/text/tokenizer.h"

namespace troupe::training::hub {

/// By name: config.json, generation_config.json and the tokenizer's files, if there is one.
/// Throws InputError for a model that transformers does not have.
std::map<std::string, std::string> export_files(const compute::ModelConfig& model, DType dtype,
                                                const std::optional<data::Tokenizer>& tokenizer);

}  // namespace troupe::training::hub
