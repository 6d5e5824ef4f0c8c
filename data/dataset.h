// What a run trains on and is evaluated on.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/file_system.h"
#include "data/batch_source.h"
#include "data/text/crew.h"

namespace troupe::data {

struct Corpus;
class Tokenizer;

/// Which of a problem's held-out examples are scored.
enum class EvalSplit : std::uint8_t { kDev, kTest };

struct DatasetOptions {
  /// Files, folders or glob patterns. Each of `train` may end in "@WEIGHT", to make a mixture.
  std::vector<std::string> train;
  std::vector<std::string> eval;
  /// The share of `train`, from its end, that is held out when `eval` is empty.
  double eval_fraction = 0;
  std::int64_t seq_len = 0;
  std::uint64_t seed = 0;
  /// Tokens must be below it. 0 takes the size that the data implies.
  std::int64_t vocab = 0;

  /// Supplies whichever of `train` and the held-out data is not given.
  std::string problem;
  EvalSplit eval_split = EvalSplit::kDev;
  /// Empty takes the one that lies beside token shards, or else bytes.
  std::string tokenizer;
  /// Reads every file that is not a token shard as its bytes, whatever its name.
  bool raw = false;
  /// For runs from earlier versions: a glob in `train` takes the files of `eval` too, and no file
  /// is refused for being binary or a table.
  bool unchecked = false;
  /// For tokenized text and a problem's records. It is made only when there are some to keep.
  Path dir;
  /// The run that the data is for, if any. What it uses of `dir` is kept for it; see CacheFolder.
  Path run;
  /// Folders that the run writes to, which are no part of a folder of data around them.
  std::vector<Path> outputs;

  /// The model's name, for messages.
  std::string model;
  bool has_encoder = false;
  /// Its ids have their meaning already, so bytes cannot stand in for a tokenizer that is missing.
  bool pretrained = false;
  /// The longest example that is evaluated; 0 is `seq_len`.
  std::int64_t context = 0;
  /// Makes batches of examples by token count; 0 is off.
  std::int64_t batch_tokens = 0;

  /// Its ranks all open the data together, with the same options.
  Crew crew;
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
/// set. Adds to `notes` what Dataset::notes would say of it.
std::unique_ptr<BatchSource> open_held_out(FileSystem& fs, const DatasetOptions& options,
                                           const Fingerprint& expected = {},
                                           std::vector<std::string>* notes = nullptr);

class Dataset {
 public:
  /// Opens the data as `open_corpus` does. Throws InputError also if it is too short to train on.
  Dataset(FileSystem& fs, const DatasetOptions& options);
  Dataset(Corpus corpus, const DatasetOptions& options);

  /// Endless: each epoch is another seeded permutation.
  [[nodiscard]] const BatchSource& train() const { return *train_; }
  /// One pass that holds every target once. Null if nothing is held out.
  [[nodiscard]] const BatchSource* eval() const { return eval_.get(); }

  [[nodiscard]] std::int64_t vocab() const;
  [[nodiscard]] const Tokenizer& tokenizer() const;
  /// As in "1,003,855 tokens for training, 111,539 for evaluation".
  [[nodiscard]] std::string summary() const;
  /// What the user should know, such as the examples that are left out for their length.
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }

  /// Reads a bounded sample of each stream (see TokenStream::fingerprint), so one rank should call
  /// it, before training. Throws InputError, naming the file, for a token beyond the vocabulary.
  [[nodiscard]] Fingerprint fingerprint() const;

  /// Removes from `options.dir` the tokenized data that no run needs any more, and returns the
  /// names. One rank calls it, once the run is known to go on with this data.
  [[nodiscard]] std::vector<std::string> prune_cache(FileSystem& fs) const;

 private:
  std::shared_ptr<const Corpus> corpus_;
  std::unique_ptr<BatchSource> train_;
  std::unique_ptr<BatchSource> eval_;
  std::vector<std::string> notes_;
};

}  // namespace troupe::data
