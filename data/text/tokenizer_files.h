// The files of a tokenizer, as they lie in a Hugging Face model's folder.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json_tree.h"
#include "data/text/tokenizer.h"

namespace troupe::data {

using TokenizerFiles = std::vector<TokenizerFile>;

/// Reads a folder's files. A file with one of the usual names stands for its folder, and any other
/// is taken alone. Throws InputError if there is no tokenizer.
TokenizerFiles read_tokenizer_files(FileSystem& fs, const Path& source);

/// Null if it is not there.
const TokenizerFile* find_file(const TokenizerFiles& files, std::string_view name);
/// The tokenizer.json, else the SentencePiece model. Throws InputError if there is neither.
const TokenizerFile& main_file(const TokenizerFiles& files);
/// Null if it is not there. Throws InputError, naming the file.
Json parse_file(const TokenizerFiles& files, std::string_view name);

/// The text of a token such as "eos_token", or nothing.
std::optional<std::string> named_token(const TokenizerFiles& files, std::string_view role);
/// The ids that `eos_token_id` holds in a config.json or a generation_config.json.
TokenIds end_ids(const Json& config);

}  // namespace troupe::data
