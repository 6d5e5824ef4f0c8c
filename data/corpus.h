// A run's data as tokens, before it is cut into batches.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/shape.h"
#include "data/cache_folder.h"
#include "data/dataset.h"
#include "data/text/tokenizer.h"
#include "data/token_stream.h"

namespace troupe::data {

class ExampleFile;

/// A stream of tokens, or else a range of examples.
struct Portion {
  std::optional<TokenStream> stream;
  std::shared_ptr<const ExampleFile> examples;
  Range range;
  /// Of its files, for messages.
  std::string name;
  double weight = 1;

  /// In tokens or in examples.
  [[nodiscard]] std::int64_t size() const { return stream ? stream->size() : range.size(); }
};

struct Corpus {
  Tokenizer tokenizer;
  /// As in Fingerprint.
  std::string format;
  std::int64_t vocab = 0;
  /// Several make a mixture.
  std::vector<Portion> train;
  std::vector<Portion> eval;
  /// What the user should know of the files.
  std::vector<std::string> notes;
  /// Only on rank 0, and for a run.
  CacheFolder cache;

  /// The positions that the longest training example needs; 0 without examples.
  [[nodiscard]] std::int64_t longest_example() const;
  [[nodiscard]] bool trains_on_a_stream() const;
};

enum class Wanted : std::uint8_t { kAll, kHeldOut };

/// Finds all of the files, then tokenizes or generates what `options.dir` lacks, and maps the
/// result. The options on batches play no part. Throws InputError that names a bad file.
Corpus open_corpus(FileSystem& fs, const DatasetOptions& options, Wanted wanted = Wanted::kAll);

/// The corpus's vocabulary as far as the tokenizer, the problem or a shard's header tells it. It
/// needs no data, and writes nothing.
std::int64_t foreseen_vocab(FileSystem& fs, const DatasetOptions& options);

}  // namespace troupe::data
