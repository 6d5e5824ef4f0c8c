// Tensor2Tensor's algorithmic problems, with its names, sizes and distributions.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "data/problems/built_in.h"

namespace troupe::data {
namespace {

class Dice {
 public:
  explicit Dice(RandomKey key) : key_(key) {}

  int between(int least, int most) { return least + static_cast<int>(next() % (most - least + 1)); }
  /// Above 0 and at most 1.
  double fraction() { return std::ldexp(static_cast<double>((next() >> 11U) + 1), -53); }
  double normal() {
    const double radius = std::sqrt(-2 * std::log(fraction()));
    return radius * std::cos(2 * std::numbers::pi * fraction());
  }

  TokenIds symbols(int count, int base) {
    TokenIds drawn(count);
    for (std::int32_t& symbol : drawn) symbol = between(0, base - 1);
    return drawn;
  }

 private:
  std::uint64_t next() { return key_.fork(drawn_++).state; }

  RandomKey key_;
  std::uint64_t drawn_ = 0;
};

/// Draws a pair of symbols, whose inputs are at most so long.
using Task = std::function<Pair(Dice&, int longest)>;

Task rewriting(int base, TokenIds (*rewrite)(TokenIds)) {
  return [=](Dice& dice, int longest) {
    const TokenIds inputs = dice.symbols(dice.between(1, longest), base);
    return Pair{inputs, rewrite(inputs)};
  };
}

TokenIds copied(TokenIds symbols) { return symbols; }

TokenIds reversed(TokenIds symbols) {
  std::ranges::reverse(symbols);
  return symbols;
}

TokenIds shifted(TokenIds symbols) {
  for (std::int32_t& symbol : symbols) symbol += 10;
  return symbols;
}

Task zipf_reversal(int words, double exponent) {
  auto cumulative = std::make_shared<std::vector<double>>(words);
  double sum = 0;
  for (int rank = 1; rank <= words; ++rank)
    (*cumulative)[rank - 1] = sum += std::pow(rank, -exponent);
  return [cumulative, sum](Dice& dice, int /*longest*/) {
    TokenIds inputs(1 + static_cast<int>(std::abs(35 + 7 * dice.normal())));
    for (std::int32_t& word : inputs) {
      const auto found = std::ranges::lower_bound(*cumulative, dice.fraction() * sum);
      word = 1 + static_cast<std::int32_t>(found - cumulative->begin());
    }
    return Pair{inputs, reversed(inputs)};
  };
}

// Numbers are digits, the lowest first. These two give each column's total, before carrying.

TokenIds add_columns(const TokenIds& a, const TokenIds& b) {
  TokenIds columns = a;
  columns.resize(std::max(a.size(), b.size()));
  std::ranges::transform(b, columns, columns.begin(), std::plus());
  return columns;
}

TokenIds multiply_columns(const TokenIds& a, const TokenIds& b) {
  TokenIds columns(a.size() + b.size());
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < b.size(); ++j) columns[i + j] += a[i] * b[j];
  }
  return columns;
}

TokenIds carried(TokenIds columns, int base) {
  columns.push_back(0);
  for (std::size_t i = 0; i + 1 < columns.size(); ++i) {
    columns[i + 1] += columns[i] / base;
    columns[i] %= base;
  }
  while (columns.size() > 1 && columns.back() == 0) columns.pop_back();
  return columns;
}

/// The symbol `base` stands between the two numbers.
Task arithmetic(int base, TokenIds (*columns_of)(const TokenIds&, const TokenIds&)) {
  return [=](Dice& dice, int longest) {
    const auto number = [&](int most_digits) {
      TokenIds digits = dice.symbols(dice.between(1, most_digits), base);
      if (digits.size() > 1) digits.back() = dice.between(1, base - 1);
      return digits;
    };
    const TokenIds a = number(longest / 2);
    const TokenIds b = number(longest - static_cast<int>(a.size()) - 1);
    Pair pair{a, carried(columns_of(a, b), base)};
    pair.inputs.push_back(base);
    pair.inputs.insert(pair.inputs.end(), b.begin(), b.end());
    return pair;
  };
}

struct Sizes {
  int length = 40;
  int dev_length = 400;
  std::int64_t train = 100'000;
  std::int64_t dev = 10'000;
  std::int64_t test = 1000;
  int shards = 10;
};

Problem make_problem(int symbols, const Task& task, const Sizes& sizes) {
  const auto up_to = [&](int longest) {
    return [task, longest](RandomKey key) {
      Dice dice(key);
      Pair pair = task(dice, longest);
      for (TokenIds* ids : {&pair.inputs, &pair.targets}) {
        for (std::int32_t& id : *ids) id += kReservedIds;
        ids->push_back(kEndOfSequence);
      }
      return pair;
    };
  };
  const FeatureEncoders encoders{symbol_encoder(symbols), symbol_encoder(symbols)};
  return {.encoders = [encoders](const Tokenizer&) { return FeatureEncoders(encoders); },
          .train = {sizes.train, sizes.shards, up_to(sizes.length)},
          .dev = {sizes.dev, 1, up_to(sizes.dev_length)},
          .test = {sizes.test, 1, up_to(sizes.length)}};
}

}  // namespace

void register_algorithmic(Registry<Problem>& registry) {
  const auto add = [&](const std::string& name, const std::string& summary, int symbols,
                       const Task& task, const Sizes& sizes = {}) {
    registry.add("algorithmic_" + name, summary, make_problem(symbols, task, sizes));
  };
  for (const auto& [kind, base] : {std::pair{"binary", 2}, {"decimal", 10}}) {
    add(fmt::format("identity_{}40", kind), fmt::format("copy up to 40 {} digits", kind), base,
        rewriting(base, copied));
    add(fmt::format("reverse_{}40", kind), fmt::format("reverse up to 40 {} digits", kind), base,
        rewriting(base, reversed));
    add(fmt::format("addition_{}40", kind),
        fmt::format("add two {} numbers, lowest digit first", kind), base + 1,
        arithmetic(base, add_columns));
    add(fmt::format("multiplication_{}40", kind),
        fmt::format("multiply two {} numbers, lowest digit first", kind), base + 1,
        arithmetic(base, multiply_columns));
  }
  add("reverse_binary40_test", "reverse up to 10 binary digits, from 1,000 examples", 2,
      rewriting(2, reversed),
      {.length = 10, .dev_length = 10, .train = 1000, .dev = 100, .test = 200, .shards = 1});
  add("shift_decimal40", "add 10 to each of up to 40 decimal digits", 20, rewriting(10, shifted),
      {.dev_length = 80});
  add("reverse_nlplike8k", "reverse about 35 of 8,000 words with Zipf's frequencies", 8001,
      zipf_reversal(8000, 1.3));
  add("reverse_nlplike32k", "reverse about 35 of 32,000 words with Zipf's frequencies", 32001,
      zipf_reversal(32000, 1.05));
}

}  // namespace troupe::data
