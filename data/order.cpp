#include "data/order.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "data/permutation.h"

namespace troupe::data {
namespace {

/// Whose turn it is, and how many it has had before.
struct Turn {
  std::size_t ingredient = 0;
  std::int64_t earlier = 0;
};

/// A cycle of turns in which each ingredient is always as near to its share as it can be.
class Rota {
 public:
  explicit Rota(const std::vector<Ingredient>& ingredients) {
    constexpr double kResolution = 100'000;
    double total = 0;
    for (const Ingredient& ingredient : ingredients) total += ingredient.weight;
    std::int64_t divisor = 0;
    for (const Ingredient& ingredient : ingredients) {
      shares_.push_back(std::max(1LL, std::llround(ingredient.weight / total * kResolution)));
      divisor = std::gcd(divisor, shares_.back());
    }
    std::int64_t period = 0;
    for (std::int64_t& share : shares_) period += share /= divisor;

    std::vector<std::int64_t> owed(shares_.size());
    std::vector<std::int64_t> taken(shares_.size());
    for (std::int64_t turn = 0; turn < period; ++turn) {
      std::ranges::transform(owed, shares_, owed.begin(), std::plus());
      const std::size_t next = std::ranges::max_element(owed) - owed.begin();
      owed[next] -= period;
      cycle_.push_back({next, taken[next]++});
    }
  }

  [[nodiscard]] Turn at(std::int64_t index) const {
    Turn turn = cycle_[index % std::ssize(cycle_)];
    turn.earlier += index / std::ssize(cycle_) * shares_[turn.ingredient];
    return turn;
  }

 private:
  std::vector<std::int64_t> shares_;
  std::vector<Turn> cycle_;
};

class Order final : public BatchSource {
 public:
  Order(std::vector<Ingredient> ingredients, std::int64_t batch_tokens,
        std::optional<RandomKey> key)
      : ingredients_(std::move(ingredients)),
        batch_tokens_(batch_tokens),
        key_(key),
        rota_(ingredients_) {
    for (const Ingredient& ingredient : ingredients_) {
      first_ids_.push_back(first_ids_.back() + ingredient.sequences->count());
      first_groups_.push_back(first_groups_.back() + ingredient.groups->count());
    }
  }

  [[nodiscard]] std::int64_t row_count() const override {
    return first_groups_.back() * std::max<std::int64_t>(1, batch_tokens_);
  }

  void fill(std::int64_t position, std::span<const Range> rows,
            std::span<Batch> batches) const override {
    const std::vector<Item> items =
        batch_tokens_ > 0 ? spread_batch(position) : first_rows(position, rows.back().end);
    auto item = items.begin();
    Extent before;
    const auto pass = [&] {
      before.tokens += item->extent.tokens;
      before.source_tokens += item->extent.source_tokens;
      ++item;
    };
    for (std::size_t i = 0; i < rows.size(); ++i) {
      while (item != items.end() && item->row < rows[i].begin) pass();
      Batch& batch = batches[i];
      batch.clear();
      batch.first_token = before.tokens;
      batch.source.first_token = before.source_tokens;
      for (; item != items.end() && item->row < rows[i].end; pass()) {
        ingredients_[item->ingredient].sequences->append(item->index, batch);
        batch.example_ids.push_back(first_ids_[item->ingredient] + item->index);
      }
    }
  }

 private:
  /// A sequence of a global batch.
  struct Item {
    std::int64_t row = 0;
    std::size_t ingredient = 0;
    std::int64_t index = 0;
    Extent extent;
  };

  /// The sequences of the group that comes after `earlier` others. Returns their ingredient.
  std::size_t list_group(std::int64_t earlier, std::vector<std::int64_t>& indices) const {
    indices.clear();
    if (!key_) {
      if (earlier >= first_groups_.back()) return 0;
      if (ingredients_.size() > 1) earlier = permuted(earlier, first_groups_.back(), {});
      const std::size_t at =
          std::ranges::upper_bound(first_groups_, earlier) - first_groups_.begin() - 1;
      ingredients_[at].groups->list(earlier - first_groups_[at], {}, indices);
      return at;
    }
    const Turn turn = rota_.at(earlier);
    const Groups& groups = *ingredients_[turn.ingredient].groups;
    const RandomKey own = turn.ingredient == 0 ? *key_ : key_->named("part").fork(turn.ingredient);
    const RandomKey epoch = own.fork(turn.earlier / groups.count());
    groups.list(permuted(turn.earlier % groups.count(), groups.count(), epoch), epoch, indices);
    return turn.ingredient;
  }

  [[nodiscard]] std::vector<Item> first_rows(std::int64_t position, std::int64_t count) const {
    std::vector<Item> items;
    std::vector<std::int64_t> indices;
    for (std::int64_t row = 0; row < count; ++row) {
      const std::size_t at = list_group(position + row, indices);
      for (const std::int64_t index : indices) {
        items.push_back({row, at, index, ingredients_[at].sequences->extent(index)});
      }
    }
    return items;
  }

  /// Stretches a batch's tokens over its rows, and puts each sequence in the row of its middle.
  [[nodiscard]] std::vector<Item> spread_batch(std::int64_t position) const {
    std::vector<Item> items = first_rows(position / batch_tokens_, 1);
    std::int64_t total = 0;
    for (const Item& item : items) total += item.extent.length;
    std::int64_t before = 0;
    for (Item& item : items) {
      item.row = (2 * before + item.extent.length) * batch_tokens_ / (2 * total);
      before += item.extent.length;
    }
    return items;
  }

  std::vector<Ingredient> ingredients_;
  std::int64_t batch_tokens_;
  /// Nothing for one pass in order.
  std::optional<RandomKey> key_;
  Rota rota_;
  std::vector<std::int64_t> first_ids_{0};
  std::vector<std::int64_t> first_groups_{0};
};

}  // namespace

std::unique_ptr<BatchSource> shuffled(std::vector<Ingredient> ingredients,
                                      std::int64_t batch_tokens, std::uint64_t seed) {
  return std::make_unique<Order>(std::move(ingredients), batch_tokens,
                                 key_from_seed(seed).named("example order"));
}

std::unique_ptr<BatchSource> in_order(std::vector<Ingredient> ingredients,
                                      std::int64_t batch_tokens) {
  return std::make_unique<Order>(std::move(ingredients), batch_tokens, std::nullopt);
}

}  // namespace troupe::data
