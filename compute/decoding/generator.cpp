#include "compute/decoding/generator.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "compute/decoding/decoder.h"

namespace troupe::compute {
namespace {

/// The decoder's sequences in its next pass.
struct Survivors {
  std::vector<std::int32_t> parents;
  std::vector<std::int32_t> tokens;
};

/// The search for one prompt's continuations. Sampling is a search with one beam, whose only
/// candidate is the token drawn. Beam search follows that of transformers with its default
/// settings.
class Search {
 public:
  /// `room` is the number of tokens that the context leaves.
  Search(const DecodingOptions& options, const Prompt& prompt, std::int64_t room)
      : options_(options),
        key_(key_from_seed(options.seed).named("sampling").fork(prompt.number)),
        limit_(std::min(options.max_tokens, room)) {}

  [[nodiscard]] std::int64_t limit() const { return limit_; }
  /// How many of the decoder's sequences are this search's. None once it is over.
  [[nodiscard]] std::int32_t sequences() const { return static_cast<std::int32_t>(open_.size()); }
  [[nodiscard]] const std::vector<Continuation>& finished() const { return finished_; }

  /// Takes the search, whose sequences start at `first`, one token further.
  void step(const Decoder& decoder, std::int32_t first, Survivors& survivors) {
    const std::vector<Move> moves = best_moves(decoder, first);
    ++length_;
    std::vector<Move> taken;
    for (std::int64_t rank = 0; rank < std::ssize(moves); ++rank) {
      if (length_ == limit_ || is_stop(moves[rank].token)) {
        if (rank < options_.beams) finish(moves[rank]);
      } else if (std::ssize(taken) < options_.beams) {
        taken.push_back(moves[rank]);
      }
    }
    if (!taken.empty() && !can_improve(taken.front())) taken.clear();

    std::vector<Beam> open;
    for (const Move& move : taken) {
      open.push_back({open_[move.beam].tokens, move.log_probability});
      open.back().tokens.push_back(move.token);
      survivors.parents.push_back(first + move.beam);
      survivors.tokens.push_back(move.token);
    }
    open_ = std::move(open);
  }

  /// The tokens of the best continuation that have become certain since the last call.
  std::span<const std::int32_t> take_certain() {
    std::span<const std::int32_t> certain;
    if (open_.empty()) {
      certain = finished_.front().tokens;
    } else if (options_.beams == 1) {
      certain = open_.front().tokens;
    }
    return certain.subspan(std::exchange(told_, certain.size()));
  }

 private:
  struct Beam {
    std::vector<std::int32_t> tokens;
    double log_probability = 0;
  };

  struct Move {
    std::int32_t beam = 0;
    std::int32_t token = 0;
    /// Of the beam with the token.
    double log_probability = 0;
  };

  [[nodiscard]] std::vector<Move> best_moves(const Decoder& decoder, std::int32_t first) const {
    if (options_.beams == 1) {
      return {{.token = sample(decoder.logits(first), options_.sampling, key_.fork(length_))}};
    }
    std::vector<Move> moves;
    for (std::int32_t beam = 0; beam < sequences(); ++beam) {
      const std::span<const float> logits = decoder.logits(first + beam);
      // Enough to fill all beams from this one, even if its stop tokens lead.
      const auto best = most_likely(logits, options_.beams + std::ssize(options_.stop_tokens));
      const double base = open_[beam].log_probability - log_partition(logits, best.front().logit);
      for (const Candidate& next : best) moves.push_back({beam, next.token, base + next.logit});
    }
    std::ranges::stable_sort(moves, std::ranges::greater(), &Move::log_probability);
    return moves;
  }

  [[nodiscard]] bool is_stop(std::int32_t token) const {
    return std::ranges::find(options_.stop_tokens, token) != options_.stop_tokens.end();
  }

  [[nodiscard]] double score_of(const Move& move) const {
    return move.log_probability / std::pow(static_cast<double>(length_), options_.length_penalty);
  }

  /// A guess where the penalty is above 0, as a longer beam can then score higher.
  [[nodiscard]] bool can_improve(const Move& best) const {
    return std::ssize(finished_) < options_.beams || score_of(best) > finished_.back().score;
  }

  void finish(const Move& move) {
    Continuation done{open_[move.beam].tokens, Ending::kStopToken, score_of(move)};
    if (!is_stop(move.token)) {
      done.tokens.push_back(move.token);
      done.ending = limit_ == options_.max_tokens ? Ending::kMaxTokens : Ending::kContext;
    }
    const auto place = std::ranges::upper_bound(finished_, done.score, std::ranges::greater(),
                                                &Continuation::score);
    finished_.insert(place, std::move(done));
    if (std::ssize(finished_) > options_.beams) finished_.pop_back();
  }

  const DecodingOptions& options_;
  RandomKey key_;
  std::int64_t limit_;
  std::int64_t length_ = 0;
  std::size_t told_ = 0;
  std::vector<Beam> open_ = std::vector<Beam>(1);
  /// The best first.
  std::vector<Continuation> finished_;
};

std::vector<std::vector<Continuation>> search_within_context(Network& network,
                                                             std::span<const Prompt> prompts,
                                                             const DecodingOptions& options,
                                                             const TokenSink& sink) {
  std::vector<Search> searches;
  std::vector<Decoder::Tokens> tokens;
  std::int64_t most_tokens = 0;
  for (const Prompt& prompt : prompts) {
    check_prompt(network.config, prompt.tokens);
    const std::int64_t given = has_encoder(network.config.name) ? 1 : std::ssize(prompt.tokens);
    // The last token is never read, so it needs no position.
    searches.emplace_back(options, prompt, network.config.context - given + 1);
    most_tokens = std::max(most_tokens, searches.back().limit());
    tokens.push_back(prompt.tokens);
  }

  Decoder decoder(network, tokens, most_tokens, network.backend.info().ample_tokens);
  while (true) {
    Survivors survivors;
    std::int32_t first = 0;
    for (std::int64_t i = 0; i < std::ssize(searches); ++i) {
      const std::int32_t sequences = searches[i].sequences();
      if (sequences == 0) continue;
      searches[i].step(decoder, first, survivors);
      first += sequences;
      if (!sink) continue;
      for (const std::int32_t token : searches[i].take_certain()) sink(i, token);
    }
    if (survivors.tokens.empty()) break;
    decoder.advance(survivors.parents, survivors.tokens);
  }

  std::vector<std::vector<Continuation>> results;
  results.reserve(searches.size());
  for (const Search& search : searches) results.push_back(search.finished());
  return results;
}

/// Extends `text`, which has filled the context, until it ends for another reason.
void go_on(Network& network, const Prompt& prompt, const DecodingOptions& options,
           Continuation& text, const TokenSink& sink) {
  const std::int64_t kept = ceil_div(network.config.context, 2);
  std::vector<std::int32_t> all = prompt.tokens;
  all.insert(all.end(), text.tokens.begin(), text.tokens.end());
  while (text.ending == Ending::kContext) {
    Prompt last{options.restart.value_or(std::vector<std::int32_t>()), prompt.number};
    last.tokens.insert(last.tokens.end(), all.end() - kept, all.end());
    DecodingOptions rest = options;
    rest.max_tokens -= std::ssize(text.tokens);
    rest.seed = key_from_seed(options.seed).fork(text.tokens.size()).state;
    const Continuation more = search_within_context(network, {&last, 1}, rest, sink)[0][0];
    for (auto* to : {&all, &text.tokens})
      to->insert(to->end(), more.tokens.begin(), more.tokens.end());
    text.ending = more.ending;
    text.restarted = true;
  }
}

}  // namespace

void check_prompt(const ModelConfig& model, std::span<const std::int32_t> tokens) {
  if (tokens.empty()) throw InputError("the prompt is empty, so the model has nothing to continue");
  if (std::ssize(tokens) > model.context) {
    throw InputError(fmt::format("the prompt has {} tokens, but the model's context is {}",
                                 tokens.size(), model.context));
  }
  for (const std::int32_t token : tokens) {
    if (token >= 0 && token < model.vocab) continue;
    throw InputError(fmt::format("the prompt has the token {}, but the model's vocabulary is {}",
                                 token, model.vocab));
  }
}

std::vector<std::vector<Continuation>> generate(Network& network, std::span<const Prompt> prompts,
                                                const DecodingOptions& options,
                                                const TokenSink& sink) {
  if (prompts.empty()) return {};
  if (options.max_tokens < 1 || options.beams < 1) {
    throw InputError("generation needs at least one token and one beam");
  }
  auto results = search_within_context(network, prompts, options, sink);
  if (!options.restart || options.beams > 1) return results;
  for (std::int64_t i = 0; i < std::ssize(prompts); ++i) {
    go_on(network, prompts[i], options, results[i].front(), [&](std::int64_t, std::int32_t token) {
      if (sink) sink(i, token);
    });
  }
  return results;
}

}  // namespace troupe::compute
