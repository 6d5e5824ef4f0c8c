// Training on raw text: it is tokenized once, into a folder that is named after its contents.
#pragma once

#include <optional>
#include <vector>

#include "core/file_system.h"
#include "data/text/crew.h"
#include "data/text/tokenizer.h"

namespace troupe::data {

/// The files that a TokenStream reads in place of `files`, which are token shards, or else text and
/// JSON Lines with `text`.
///
/// Shards come back as they are, once they are known to be `tokenizer`'s; `bytes`, being the
/// default, accepts any. So does unpacked plain text with `bytes`. The rest is tokenized into a
/// folder under `cache`, which is made only then, unless an earlier call has done so for the same
/// contents and tokenizer. A call that was killed is resumed, and jobs may share `cache`.
///
/// All ranks call it together, must see the same `cache`, and return or throw alike.
std::vector<Path> token_files(FileSystem& fs, const std::vector<Path>& files,
                              const Tokenizer& tokenizer, const Path& cache, const Crew& crew);

/// The folder with the copy of its tokenizer that `troupe tokenize` left beside the shard `file`.
std::optional<Path> tokenizer_beside(FileSystem& fs, const Path& file);

}  // namespace troupe::data
