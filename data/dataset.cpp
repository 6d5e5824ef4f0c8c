#include "data/dataset.h"

#include <fmt/format.h>

#include <cmath>
#include <functional>
#include <optional>

#include "core/error.h"
#include "data/file_patterns.h"
#include "data/token_stream.h"
#include "data/windows.h"

namespace troupe::data {
namespace {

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
                                           const Fingerprint& expected) {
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
  return ordered_windows(*eval, options.seq_len);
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

  train_tokens_ = std::make_shared<TokenStream>(train);
  train_ = shuffled_windows(train, options.seq_len, options.seed);
  if (eval) {
    eval_tokens_ = std::make_shared<TokenStream>(*eval);
    eval_ = ordered_windows(*eval, options.seq_len);
    trains_on_eval_ = !options.eval.empty() && train.shares_a_file(*eval);
  }
}

std::int64_t Dataset::vocab() const { return train_tokens_->vocab(); }

std::string Dataset::summary() const {
  std::string text =
      fmt::format("{} tokens for training", fmt::group_digits(train_tokens_->size()));
  if (eval_tokens_)
    text += fmt::format(", {} for evaluation", fmt::group_digits(eval_tokens_->size()));
  return text;
}

Fingerprint Dataset::fingerprint() const {
  return {train_tokens_->fingerprint(), eval_tokens_ ? eval_tokens_->fingerprint() : "",
          std::string(train_tokens_->format().name)};
}

}  // namespace troupe::data
