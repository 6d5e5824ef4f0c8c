// Examples are read and tokenized once, into a file that is named after their contents.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "data/example_file.h"
#include "data/text/crew.h"

namespace troupe::data {

/// The file under `cache` that holds the examples of `files`: pairs if there are `encoders`. Rank 0
/// makes it unless it is there and whole. All ranks call it together, and return or throw alike.
Path cache_examples(FileSystem& fs, const std::vector<Path>& files, const Tokenizer& tokenizer,
                    const std::optional<FeatureEncoders>& encoders, const Path& cache,
                    const Crew& crew);

/// Maps what `cache_examples` made of `files`. Unless `vocab` is 0, throws InputError with the file
/// and the place of an id that is not below it.
std::shared_ptr<const ExampleFile> open_examples(FileSystem& fs, const Path& cached,
                                                 const std::vector<Path>& files,
                                                 std::int64_t vocab);

/// For messages: the first file, and how many more there are.
std::string name_of(const std::vector<Path>& files);

}  // namespace troupe::data
