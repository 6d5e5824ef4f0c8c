#include "data/dataset.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "data/corpus.h"
#include "data/example_file.h"
#include "data/order.h"
#include "data/windows.h"

namespace troupe::data {
namespace {

/// Training or evaluation.
struct Use {
  /// The setting to name in messages.
  std::string_view setting;
  /// The bound on an example's length, and the setting behind it.
  std::int64_t longest = 0;
  std::string_view bound;
  bool trains = false;
};

Use training(const DatasetOptions& options) {
  return {options.train.empty() ? "data.problem" : "data.train", options.seq_len, "train.seq_len",
          true};
}

Use evaluation(const DatasetOptions& options) {
  std::string_view setting = options.eval_fraction > 0 ? "data.eval_fraction" : "data.problem";
  if (!options.eval.empty()) setting = "data.eval";
  return {setting, std::max(options.seq_len, options.context), "model.context"};
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", fmt::group_digits(count), noun, count == 1 ? "" : "s");
}

Ingredient cut_stream(const Portion& portion, const Use& use, const DatasetOptions& options) {
  if (options.batch_tokens > 0) {
    throw InputError(fmt::format(
        "train.batch_tokens is for examples, and {} is running text; give train.batch_size",
        portion.name));
  }
  if (use.trains && portion.size() <= options.seq_len) {
    throw InputError(fmt::format(
        "data.train: {} is too short: it has {} tokens{}, and one sequence of train.seq_len = {} "
        "needs {}",
        portion.name, portion.size(), options.eval_fraction > 0 ? " after data.eval_fraction" : "",
        options.seq_len, options.seq_len + 1));
  }
  if (portion.size() < 2) {
    throw InputError(
        fmt::format("{}: {} is too short: it gives {} tokens to evaluate, and one target needs 2",
                    use.setting, portion.name, portion.size()));
  }
  Ingredient ingredient{windows(*portion.stream, options.seq_len)};
  ingredient.groups = first_singly(use.trains ? (portion.size() - 1) / options.seq_len
                                              : ingredient.sequences->count());
  return ingredient;
}

/// The examples that are short enough. Tells of the others, and of those with nothing to learn.
Members fitting_examples(const Portion& portion, const Use& use, std::vector<std::string>& notes) {
  Members members;
  std::int64_t longest = 0;
  std::int64_t too_long = 0;
  std::int64_t without_target = 0;
  for (std::int64_t index = portion.range.begin; index < portion.range.end; ++index) {
    const std::int64_t length = portion.examples->extent(index).length;
    longest = std::max(longest, length);
    if (length > use.longest) {
      ++too_long;
      continue;
    }
    const bool has_target = portion.examples->has_target(index);
    without_target += has_target ? 0 : 1;
    // A short evaluation could otherwise come to no score at all.
    if (has_target || use.trains)
      members.push_back(static_cast<std::uint32_t>(index - portion.range.begin));
  }

  const auto share = [&](std::int64_t count) {
    return fmt::format("{}: {} of {} in {}", use.setting, fmt::group_digits(count),
                       counted(portion.size(), "example"), portion.name);
  };
  if (portion.size() == 0) {
    throw InputError(fmt::format("data.eval_fraction leaves no example of {} for {}", portion.name,
                                 use.trains ? "training" : "evaluation"));
  }
  if (too_long > 0) {
    notes.push_back(fmt::format("{} left out of {} as longer than {} = {}; the longest needs {}",
                                share(too_long), use.trains ? "training" : "evaluation", use.bound,
                                use.longest, longest));
  }
  if (without_target > 0) {
    notes.push_back(share(without_target) +
                    " without an answer, which alone counts toward the loss");
  }
  if (too_long + without_target == portion.size()) throw InputError(notes.back());
  return members;
}

Ingredient group_examples(const Portion& portion, const Use& use, const DatasetOptions& options,
                          std::vector<std::string>& notes) {
  Members members = fitting_examples(portion, use, notes);
  Ingredient ingredient{examples_of(portion.examples, portion.range)};
  if (options.batch_tokens > 0) {
    ingredient.groups = bucketed(*ingredient.sequences, members, options.batch_tokens);
  } else if (options.has_encoder) {
    ingredient.groups = singly(std::move(members));
  } else {
    ingredient.groups = packed(*ingredient.sequences, members, options.seq_len);
  }
  return ingredient;
}

/// Null without portions.
std::unique_ptr<BatchSource> arrange(const std::vector<Portion>& portions, const Use& use,
                                     const DatasetOptions& options,
                                     std::vector<std::string>& notes) {
  if (portions.empty()) return nullptr;
  std::vector<Ingredient> ingredients;
  for (const Portion& portion : portions) {
    ingredients.push_back(portion.stream ? cut_stream(portion, use, options)
                                         : group_examples(portion, use, options, notes));
    if (use.trains) ingredients.back().weight = portion.weight;
  }
  return use.trains ? shuffled(std::move(ingredients), options.batch_tokens, options.seed)
                    : in_order(std::move(ingredients), options.batch_tokens);
}

std::string fingerprint_of(const std::vector<Portion>& portions) {
  std::vector<std::string> parts;
  for (const Portion& portion : portions) {
    parts.push_back(portion.stream ? portion.stream->fingerprint()
                                   : fmt::format("{} examples with checksum {:08x}", portion.size(),
                                                 portion.examples->trailer().crc));
    if (portions.size() > 1) parts.back() += fmt::format(" at weight {}", portion.weight);
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

/// As in "1,000 tokens and 12 examples".
std::string amount_of(const std::vector<Portion>& portions) {
  std::int64_t tokens = 0;
  std::int64_t examples = 0;
  for (const Portion& portion : portions) (portion.stream ? tokens : examples) += portion.size();
  if (examples == 0) return counted(tokens, "token");
  return (tokens == 0 ? "" : counted(tokens, "token") + " and ") + counted(examples, "example");
}

}  // namespace

void check_same_data(const Fingerprint& before, const Fingerprint& now) {
  check_same_format(before, now);
  std::string changes;
  if (before.train != now.train) {
    changes += fmt::format("\n  data.train: {} -> {}", before.train, now.train);
  }
  if (!before.eval.empty() && before.eval != now.eval) {
    changes += fmt::format("\n  data.eval: {} -> {}", before.eval,
                           now.eval.empty() ? "nothing" : now.eval);
  }
  if (changes.empty()) return;
  throw InputError(fmt::format(
      "the checkpoint was trained with other data:{}\nGive the same data, or start a new run in "
      "another run.dir, with model.init_from to keep the weights.",
      changes));
}

void check_same_format(const Fingerprint& before, const Fingerprint& now) {
  if (before.format.empty() || before.format == now.format) return;
  throw InputError(fmt::format(
      "the model was trained on {}, and this data is {}, whose tokens mean something else",
      before.format, now.format));
}

std::unique_ptr<BatchSource> open_held_out(FileSystem& fs, const DatasetOptions& options,
                                           const Fingerprint& expected,
                                           std::vector<std::string>* notes) {
  const Corpus corpus = open_corpus(fs, options, Wanted::kHeldOut);
  if (corpus.eval.empty()) return nullptr;
  check_same_format(expected, {.format = corpus.format});
  if (!expected.eval.empty() && expected.eval != fingerprint_of(corpus.eval)) {
    throw InputError(
        fmt::format("{} has changed since the model's run held it out; to score it all the same, "
                    "give it as data.eval",
                    corpus.eval.front().name));
  }
  if (notes != nullptr) std::ranges::copy(corpus.notes, std::back_inserter(*notes));
  std::vector<std::string> unread;
  return arrange(corpus.eval, evaluation(options), options, notes != nullptr ? *notes : unread);
}

Dataset::Dataset(FileSystem& fs, const DatasetOptions& options)
    : Dataset(open_corpus(fs, options), options) {}

Dataset::Dataset(Corpus corpus, const DatasetOptions& options)
    : corpus_(std::make_shared<Corpus>(std::move(corpus))), notes_(corpus_->notes) {
  train_ = arrange(corpus_->train, training(options), options, notes_);
  eval_ = arrange(corpus_->eval, evaluation(options), options, notes_);
}

std::int64_t Dataset::vocab() const { return corpus_->vocab; }

const Tokenizer& Dataset::tokenizer() const { return corpus_->tokenizer; }

std::string Dataset::summary() const {
  std::string text = amount_of(corpus_->train) + " for training";
  if (!eval_) return text;
  const bool all_in_tokens =
      corpus_->longest_example() == 0 && corpus_->eval.size() == 1 && corpus_->eval.front().stream;
  return fmt::format("{}, {} for evaluation", text,
                     all_in_tokens ? fmt::to_string(fmt::group_digits(corpus_->eval.front().size()))
                                   : amount_of(corpus_->eval));
}

std::vector<std::string> Dataset::prune_cache(FileSystem& fs) const {
  return corpus_->cache.prune(fs);
}

Fingerprint Dataset::fingerprint() const {
  return {fingerprint_of(corpus_->train), fingerprint_of(corpus_->eval), corpus_->format};
}

}  // namespace troupe::data
