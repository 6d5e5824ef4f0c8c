// What a run trains on and is evaluated on.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/batch_source.h"

namespace troupe {
class FileSystem;
}

namespace troupe::data {

class TokenStream;

struct DatasetOptions {
  /// Files or glob patterns. Each list's files are read in order, as one stream of tokens.
  std::vector<std::string> train;
  std::vector<std::string> eval;
  /// The share of `train`, from its end, that is held out when `eval` is empty.
  double eval_fraction = 0;
  std::int64_t seq_len = 0;
  std::uint64_t seed = 0;
  /// Tokens must be below it. 0 takes the size that the files' format implies.
  std::int64_t vocab = 0;
};

/// Identifies a data set by content, whatever its paths and times. Each field is a short line of
/// ASCII that is fit to store and to show; `eval` is empty if nothing is held out.
struct Fingerprint {
  std::string train;
  std::string eval;
  /// What the numbers in the files stand for, such as "plain text".
  std::string format;

  bool operator==(const Fingerprint&) const = default;
};

/// Throws InputError with the difference unless a run that read `before` may go on with `now`.
/// The one change allowed is evaluation data for a run that had none.
void check_same_data(const Fingerprint& before, const Fingerprint& now);

/// Throws InputError unless a model that learned from `before` can make sense of `now`'s tokens.
void check_same_format(const Fingerprint& before, const Fingerprint& now);

/// The same as Dataset::eval, but it opens the training files only to take a fraction of them.
/// Throws InputError unless the data has the `format` and `eval` of `expected`, where those are
/// set.
std::unique_ptr<BatchSource> open_held_out(FileSystem& fs, const DatasetOptions& options,
                                           const Fingerprint& expected = {});

class Dataset {
 public:
  /// Maps the files and reads little more than their headers.
  /// Throws InputError that names a missing, empty, cut or too short file.
  Dataset(FileSystem& fs, const DatasetOptions& options);

  /// Endless: each epoch is another seeded permutation of the whole windows.
  [[nodiscard]] const BatchSource& train() const { return *train_; }
  /// One pass in order that holds every target once. Null if nothing is held out.
  [[nodiscard]] const BatchSource* eval() const { return eval_.get(); }

  [[nodiscard]] std::int64_t vocab() const;
  /// As in "1,003,855 tokens for training, 111,539 for evaluation".
  [[nodiscard]] std::string summary() const;

  /// Whether a file of `eval` is also one of `train`, as a careless glob makes it.
  [[nodiscard]] bool trains_on_eval() const { return trains_on_eval_; }

  /// Reads a bounded sample of each stream (see TokenStream::fingerprint), so one rank should call
  /// it, before training. Throws InputError, naming the file, for a token beyond the vocabulary.
  [[nodiscard]] Fingerprint fingerprint() const;

 private:
  std::shared_ptr<const TokenStream> train_tokens_;
  std::shared_ptr<const TokenStream> eval_tokens_;
  std::unique_ptr<BatchSource> train_;
  std::unique_ptr<BatchSource> eval_;
  bool trains_on_eval_ = false;
};

}  // namespace troupe::data
