#include "data/dataset.h"

#include <fmt/format.h>

#include <cmath>
#include <functional>
#include <optional>

#include "core/error.h"
#include "data/file_patterns.h"
#include "data/order.h"
#include "data/token_stream.h"
#include "data/windows.h"

namespace troupe::data {

struct Corpus {
  TokenStream train;
  std::optional<TokenStream> eval;
};

namespace {

std::vector<Ingredient> cut(const TokenStream& tokens, std::int64_t seq_len, bool only_whole) {
  std::vector<Ingredient> all(1);
  all[0].sequences = windows(tokens, seq_len);
  all[0].groups =
      first_singly(only_whole ? (tokens.size() - 1) / seq_len : all[0].sequences->count());
  return all;
}

TokenStream open_stream(FileSystem& fs, std::string_view setting,
                        const std::vector<std::string>& patterns, std::int64_t vocab) {
  try {
    if (patterns.empty()) throw InputError("give a text file or token shards to read");
    return {fs, find_files(fs, patterns), vocab};
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", setting, error.what()));
  } catch (const IoError& error) {
    // These are the path's fault; others may pass.
    if (error.code() != std::errc::permission_denied &&
        error.code() != std::errc::filename_too_long)
      throw;
    throw InputError(fmt::format("{}: {}", setting, error.what()));
  }
}

/// The number of tokens that `data.eval_fraction` takes from the end of `train`.
std::int64_t held_out_count(const TokenStream& train, const DatasetOptions& options) {
  if (!options.eval.empty()) return 0;
  return std::llround(static_cast<double>(train.size()) * options.eval_fraction);
}

/// Calls `open_train` only for a fraction.
std::optional<TokenStream> held_out_tokens(FileSystem& fs, const DatasetOptions& options,
                                           const std::function<TokenStream()>& open_train) {
  std::optional<TokenStream> eval;
  if (!options.eval.empty()) {
    eval = open_stream(fs, "data.eval", options.eval, options.vocab);
  } else if (options.eval_fraction > 0) {
    const TokenStream train = open_train();
    eval = train.slice({train.size() - held_out_count(train, options), train.size()});
  }
  if (eval && eval->size() < 2) {
    throw InputError(fmt::format(
        "{}: {} is too short: it gives {} tokens to evaluate, and one target needs 2",
        options.eval.empty() ? "data.eval_fraction" : "data.eval", eval->name(), eval->size()));
  }
  return eval;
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
                                           std::vector<std::string>* /*notes*/) {
  const auto eval = held_out_tokens(
      fs, options, [&] { return open_stream(fs, "data.train", options.train, options.vocab); });
  if (!eval) return nullptr;
  check_same_format(expected, {.format = std::string(eval->format().name)});
  if (!expected.eval.empty() && expected.eval != eval->fingerprint()) {
    throw InputError(
        fmt::format("{} has changed since the model's run held it out; to score it all the same, "
                    "give it as data.eval",
                    eval->name()));
  }
  return in_order(cut(*eval, options.seq_len, false), 0);
}

Dataset::Dataset(FileSystem& fs, const DatasetOptions& options) {
  const TokenStream whole = open_stream(fs, "data.train", options.train, options.vocab);
  const TokenStream train = whole.slice({0, whole.size() - held_out_count(whole, options)});
  if (train.size() <= options.seq_len) {
    throw InputError(fmt::format(
        "data.train: {} is too short: it has {} tokens{}, and one sequence of train.seq_len = {} "
        "needs {}",
        train.name(), train.size(), train.size() < whole.size() ? " after data.eval_fraction" : "",
        options.seq_len, options.seq_len + 1));
  }
  const auto eval = held_out_tokens(fs, options, [&] { return TokenStream(whole); });
  if (eval) train.check_same_format(*eval);

  corpus_ = std::make_shared<Corpus>(Corpus{train, eval});
  train_ = shuffled(cut(train, options.seq_len, true), 0, options.seed);
  if (eval) {
    eval_ = in_order(cut(*eval, options.seq_len, false), 0);
    if (!options.eval.empty() && train.shares_a_file(*eval)) {
      notes_.emplace_back("a file of data.eval is also in data.train, so it is not held out");
    }
  }
}

std::int64_t Dataset::vocab() const { return corpus_->train.vocab(); }

std::string Dataset::summary() const {
  std::string text =
      fmt::format("{} tokens for training", fmt::group_digits(corpus_->train.size()));
  if (corpus_->eval)
    text += fmt::format(", {} for evaluation", fmt::group_digits(corpus_->eval->size()));
  return text;
}

Fingerprint Dataset::fingerprint() const {
  return {corpus_->train.fingerprint(), corpus_->eval ? corpus_->eval->fingerprint() : "",
          std::string(corpus_->train.format().name)};
}

}  // namespace troupe::data
