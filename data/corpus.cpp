#include "data/corpus.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "data/example_cache.h"
#include "data/problems/records.h"
#include "data/selection.h"
#include "data/text/file_format.h"
#include "data/text/token_cache.h"

namespace troupe::data {
namespace {

/// Takes data from names to tokens. The ranks work together until `open`, and none fails alone.
class Opener {
 public:
  Opener(FileSystem& fs, const DatasetOptions& options) : fs_(fs), options_(options) {}

  /// Reads only the beginnings of files.
  void select(Wanted wanted) {
    const bool has_fraction = options_.eval.empty() && options_.eval_fraction > 0;
    const bool has_problem = !options_.problem.empty();
    if (has_problem && !options_.has_encoder) {
      throw InputError(fmt::format(
          "data.problem needs a model with an encoder, such as model.name=transformer, and {} has "
          "none",
          options_.model));
    }
    if (options_.raw && options_.has_encoder) {
      throw InputError(
          fmt::format("data.raw reads running text, but {} has an encoder and learns from pairs",
                      options_.model));
    }
    eval_ = select_eval(fs_, options_);
    if (wanted == Wanted::kAll || has_fraction) {
      takes_train_records_ = has_problem && options_.train.empty();
      if (!takes_train_records_) train_ = select_train(fs_, options_, eval_);
    }
    takes_eval_records_ =
        has_problem && options_.train.empty() && options_.eval.empty() && !has_fraction;
  }

  void choose_tokenizer() {
    std::string source = options_.tokenizer;
    for (const Selection& selection : train_.empty() ? eval_ : train_) {
      if (!source.empty() || selection.holds_examples) continue;
      source = tokenizer_beside(fs_, selection.files.front()).value_or("");
    }
    blame("data.tokenizer", [&] {
      if (!source.empty()) corpus_.tokenizer = Tokenizer(fs_, source);
      if (options_.raw && !corpus_.tokenizer.is_bytes()) {
        throw InputError("data.raw reads bytes, and so takes no tokenizer");
      }
    });
    if (source.empty()) check_bytes_will_do();
    if (options_.has_encoder) encoders_ = feature_encoders(options_.problem, corpus_.tokenizer);
  }

  void find_records() {
    const auto take = [&](RecordSplit split, std::vector<Selection>& to) {
      const ProblemRecords records(fs_, options_.problem, options_.dir);
      const auto draw = [&] {
        if (options_.crew.rank != 0) return std::string();
        return fmt::to_string(fmt::join(names_of(records.find_or_draw(split)), "/"));
      };
      // Rank 0's listing, as another host's may lag behind.
      Selection found{.holds_examples = true, .holds_only_records = true};
      for (const Path& name : Path(on_all_ranks(options_.crew, draw).front())) {
        found.files.push_back(options_.dir / name);
      }
      if (!found.files.empty()) to.push_back(std::move(found));
    };
    if (takes_train_records_) take(RecordSplit::kTrain, train_);
    if (takes_train_records_ && train_.empty()) {
      throw InputError(fmt::format(
          "{} needs your pairs in data.train, or in data.dir as `troupe datagen` writes them",
          options_.problem));
    }
    if (takes_eval_records_) take(record_split(options_.eval_split), eval_);
  }

  void tokenize(Wanted wanted) {
    if (wanted == Wanted::kAll && !options_.run.empty() && options_.crew.rank == 0) {
      corpus_.cache = {options_.dir, options_.run};
    }
    for (const auto& [setting, selections] : lists()) {
      for (const Selection& selection : *selections) {
        blame(setting, [&] { stored_.push_back(store(selection)); });
        // At once: the next may take hours, in which another run could prune this one.
        corpus_.cache.use(fs_, stored_.back());
      }
    }
  }

  Corpus open() {
    auto stored = stored_.begin();
    for (const auto& [setting, selections] : lists()) {
      std::vector<Portion>& portions = selections == &train_ ? corpus_.train : corpus_.eval;
      for (const Selection& selection : *selections) {
        blame(setting, [&] { portions.push_back(open_portion(selection, *stored++)); });
      }
    }
    if (options_.vocab > 0) corpus_.vocab = options_.vocab;
    if (overlap(fs_, train_, eval_)) {
      corpus_.notes.emplace_back(
          "a file of data.eval is also in data.train, so it is not held out");
    }
    if (options_.eval.empty() && options_.eval_fraction > 0) hold_out_fraction();
    return std::move(corpus_);
  }

  [[nodiscard]] std::int64_t foreseen_vocab() const {
    const std::int64_t own = text_vocab();
    if (train_.empty() || train_.front().holds_examples) return own;
    const Path& first = train_.front().files.front();
    if (format_of(fs_, first) != FileFormat::kTokenShard) return own;
    return TokenFile(fs_, first).format().vocab;
  }

 private:
  void check_bytes_will_do() const {
    // No published vocabulary of words is this small.
    constexpr std::int64_t kLargestWithoutTokenizer = 4096;
    if (!options_.pretrained || options_.raw || options_.vocab <= kLargestWithoutTokenizer) return;
    for (const auto& [setting, selections] : lists()) {
      for (const Selection& selection : *selections) {
        if (selection.holds_only_records ||
            (!selection.holds_examples &&
             format_of(fs_, selection.files.front()) == FileFormat::kTokenShard)) {
          continue;
        }
        throw InputError(
            fmt::format("{}: the model has {} tokens but its folder has no tokenizer; download its "
                        "tokenizer.json, or give data.tokenizer=PATH (or bytes)",
                        setting, options_.vocab));
      }
    }
  }

  static std::vector<std::string> names_of(const std::vector<Path>& files) {
    std::vector<std::string> names;
    names.reserve(files.size());
    for (const Path& file : files) names.push_back(file.filename());
    return names;
  }

  [[nodiscard]] std::array<std::pair<std::string_view, const std::vector<Selection>*>, 2> lists()
      const {
    return {{{takes_train_records_ ? "data.problem" : "data.train", &train_},
             {takes_eval_records_ ? "data.problem" : "data.eval", &eval_}}};
  }

  [[nodiscard]] std::int64_t text_vocab() const {
    return encoders_ ? std::max(encoders_->inputs->vocab(), encoders_->targets->vocab())
                     : corpus_.tokenizer.vocab();
  }

  [[nodiscard]] bool has_unknown_ids(const Selection& selection) const {
    return selection.holds_only_records && options_.problem.empty() && corpus_.tokenizer.is_bytes();
  }

  /// The files that hold its tokens.
  [[nodiscard]] std::vector<Path> store(const Selection& selection) const {
    if (options_.raw) return selection.files;
    if (!selection.holds_examples) {
      return token_files(fs_, selection.files, corpus_.tokenizer, options_.dir, options_.crew);
    }
    on_all_ranks(options_.crew, [&] {
      if (options_.crew.rank == 0 && encoders_ && !has_unknown_ids(selection)) {
        for (const Path& file : selection.files) check_record_meaning(fs_, file, *encoders_);
      }
      return std::string();
    });
    return {cache_examples(fs_, selection.files, corpus_.tokenizer, encoders_, options_.dir,
                           options_.crew)};
  }

  Portion open_portion(const Selection& selection, const std::vector<Path>& stored) {
    Portion portion{.name = name_of(selection.files), .weight = selection.weight};
    if (!selection.with_carriage_returns.empty()) {
      corpus_.notes.push_back(
          fmt::format("{:?} has the line ends of Windows, which are read as they are; dos2unix "
                      "converts them",
                      selection.with_carriage_returns.native()));
    }
    if (!selection.holds_examples) {
      portion.stream.emplace(fs_, stored, options_.vocab);
      admit(portion.name, portion.stream->format().name, portion.stream->vocab());
      return portion;
    }
    const bool ids_are_unknown = has_unknown_ids(selection);
    // The model gets the encoders' vocabulary unless it has a larger one.
    const std::int64_t bound =
        options_.vocab > 0 || ids_are_unknown ? options_.vocab : text_vocab();
    portion.examples = open_examples(fs_, stored.front(), selection.files, bound);
    const ExampleFile::Trailer& trailer = portion.examples->trailer();
    portion.range = {0, trailer.examples};
    if (trailer.with_unknown > 0) {
      corpus_.notes.push_back(
          fmt::format("the tokenizer lacks characters in {} of the examples, and reads them as "
                      "<unk>; the first is at {:?}:{}",
                      fmt::group_digits(trailer.with_unknown),
                      selection.files.at(trailer.first_unknown_at.file).native(),
                      trailer.first_unknown_at.position));
    }
    if (ids_are_unknown) {
      admit(portion.name, std::string(kSymbols),
            std::max<std::int64_t>(kReservedIds, trailer.largest_id + 1));
    } else {
      admit(portion.name,
            encoders_ ? encoders_->targets->meaning() : token_format(corpus_.tokenizer).name,
            text_vocab());
    }
    return portion;
  }

  void admit(const std::string& name, const std::string& format, std::int64_t vocab) {
    if (corpus_.format.empty()) {
      corpus_.format = format;
      first_name_ = name;
    } else if (format != corpus_.format) {
      throw InputError(fmt::format("{} is {} but {} is {}; a run reads one kind of token",
                                   first_name_, corpus_.format, name, format));
    }
    corpus_.vocab = std::max(corpus_.vocab, vocab);
  }

  void hold_out_fraction() {
    for (Portion& train : corpus_.train) {
      const std::int64_t size = train.size();
      const std::int64_t cut =
          size - std::llround(static_cast<double>(size) * options_.eval_fraction);
      Portion& eval = corpus_.eval.emplace_back(train);
      if (train.stream) {
        eval.stream = train.stream->slice({cut, size});
        train.stream = train.stream->slice({0, cut});
      } else {
        eval.range.begin = train.range.end = cut;
      }
    }
  }

  FileSystem& fs_;
  const DatasetOptions& options_;
  bool takes_train_records_ = false;
  bool takes_eval_records_ = false;
  std::vector<Selection> train_;
  std::vector<Selection> eval_;
  std::optional<FeatureEncoders> encoders_;
  /// For each selection, those of `train_` first.
  std::vector<std::vector<Path>> stored_;
  std::string first_name_;
  Corpus corpus_;
};

}  // namespace

std::int64_t Corpus::longest_example() const {
  std::int64_t longest = 0;
  for (const Portion& portion : train) {
    for (std::int64_t index = portion.range.begin; index < portion.range.end; ++index) {
      longest = std::max(longest, portion.examples->extent(index).length);
    }
  }
  return longest;
}

bool Corpus::trains_on_a_stream() const {
  return std::ranges::any_of(train, [](const Portion& part) { return part.stream.has_value(); });
}

Corpus open_corpus(FileSystem& fs, const DatasetOptions& options, Wanted wanted) {
  Opener opener(fs, options);
  on_all_ranks(options.crew, [&] {
    opener.select(wanted);
    opener.choose_tokenizer();
    return std::string();
  });
  opener.find_records();
  opener.tokenize(wanted);
  return opener.open();
}

std::int64_t foreseen_vocab(FileSystem& fs, const DatasetOptions& options) {
  DatasetOptions training = options;
  training.eval.clear();
  Opener opener(fs, training);
  try {
    opener.select(Wanted::kAll);
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the data may be elsewhere.
  }
  opener.choose_tokenizer();
  return opener.foreseen_vocab();
}

}  // namespace troupe::data
