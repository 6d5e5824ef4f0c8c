#include "data/groups.h"

#include <algorithm>
#include <map>

#include "core/shape.h"
#include "data/permutation.h"

namespace troupe::data {
namespace {

class First final : public Groups {
 public:
  explicit First(std::int64_t count) : count_(count) {}

  [[nodiscard]] std::int64_t count() const override { return count_; }
  void list(std::int64_t group, RandomKey /*epoch*/, std::vector<std::int64_t>& to) const override {
    to.push_back(group);
  }

 private:
  std::int64_t count_;
};

class Singles final : public Groups {
 public:
  explicit Singles(Members members) : members_(std::move(members)) {}

  [[nodiscard]] std::int64_t count() const override { return std::ssize(members_); }
  void list(std::int64_t group, RandomKey /*epoch*/, std::vector<std::int64_t>& to) const override {
    to.push_back(members_[group]);
  }

 private:
  Members members_;
};

class Packed final : public Groups {
 public:
  Packed(const Sequences& sequences, const Members& members, std::int64_t seq_len) {
    const std::int64_t count = std::ssize(members);
    Members shuffled(count);
    // Each list ends with the sequence that the shuffled order reaches last.
    std::map<std::int64_t, Members> by_length;
    for (std::int64_t i = 0; i < count; ++i) {
      shuffled[i] = members[permuted(i, count, RandomKey{}.named("packing"))];
      by_length[sequences.extent(shuffled[i]).length].push_back(shuffled[i]);
    }

    std::vector<bool> is_taken(sequences.count());
    std::int64_t room = seq_len;
    const auto take = [&](std::uint32_t index, std::int64_t length) {
      if (is_taken[index]) return;
      is_taken[index] = true;
      order_.push_back(index);
      room -= length;
    };
    const auto top_up = [&] {
      for (auto fit = by_length.upper_bound(room); fit != by_length.begin();
           fit = by_length.upper_bound(room)) {
        auto& [length, waiting] = *--fit;
        take(waiting.back(), length);
        waiting.pop_back();
        if (waiting.empty()) by_length.erase(fit);
      }
    };
    const auto end_row = [&] {
      starts_.push_back(static_cast<std::uint32_t>(order_.size()));
      room = seq_len;
    };

    order_.reserve(count);
    for (const std::uint32_t index : shuffled) {
      if (is_taken[index]) continue;
      const std::int64_t length = sequences.extent(index).length;
      if (length > room && order_.size() > starts_.back()) {
        top_up();
        end_row();
      }
      take(index, length);
    }
    if (order_.size() > starts_.back()) end_row();
  }

  [[nodiscard]] std::int64_t count() const override { return std::ssize(starts_) - 1; }
  void list(std::int64_t group, RandomKey /*epoch*/, std::vector<std::int64_t>& to) const override {
    to.insert(to.end(), order_.begin() + starts_[group], order_.begin() + starts_[group + 1]);
  }

 private:
  Members order_;
  /// Where each row starts in `order_`, and where the last one ends.
  std::vector<std::uint32_t> starts_{0};
};

class Bucketed final : public Groups {
 public:
  Bucketed(const Sequences& sequences, const Members& members, std::int64_t batch_tokens) {
    std::vector<std::int64_t> bounds{8};
    std::vector<std::int64_t> longest;
    for (const std::uint32_t index : members) {
      const std::int64_t length = sequences.extent(index).length;
      while (bounds.back() < length) {
        bounds.push_back(bounds.back() + std::max<std::int64_t>(1, bounds.back() / 10));
      }
      buckets_.resize(bounds.size());
      longest.resize(bounds.size(), 1);
      const auto bucket = std::ranges::lower_bound(bounds, length) - bounds.begin();
      buckets_[bucket].push_back(index);
      longest[bucket] = std::max(longest[bucket], length);
    }
    for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
      const std::int64_t per_batch = std::max<std::int64_t>(1, batch_tokens / longest[bucket]);
      starts_.push_back(starts_.back() + ceil_div(std::ssize(buckets_[bucket]), per_batch));
    }
  }

  [[nodiscard]] std::int64_t count() const override { return starts_.back(); }

  void list(std::int64_t group, RandomKey epoch, std::vector<std::int64_t>& to) const override {
    // Shuffled here too, so that an evaluation which is cut short sees all lengths.
    const std::int64_t batch = permuted(group, count(), epoch.named("batches"));
    const auto bucket = std::ranges::upper_bound(starts_, batch) - starts_.begin() - 1;
    const Members& members = buckets_[bucket];
    const Range part = even_part(std::ssize(members), starts_[bucket + 1] - starts_[bucket],
                                 batch - starts_[bucket]);
    const RandomKey key = epoch.named("buckets").fork(bucket);
    for (std::int64_t i = part.begin; i < part.end; ++i) {
      to.push_back(members[permuted(i, std::ssize(members), key)]);
    }
  }

 private:
  std::vector<Members> buckets_;
  /// The number of batches before each bucket, and in all.
  std::vector<std::int64_t> starts_{0};
};

}  // namespace

std::unique_ptr<Groups> first_singly(std::int64_t count) { return std::make_unique<First>(count); }

std::unique_ptr<Groups> singly(Members members) {
  return std::make_unique<Singles>(std::move(members));
}

std::unique_ptr<Groups> packed(const Sequences& sequences, const Members& members,
                               std::int64_t seq_len) {
  return std::make_unique<Packed>(sequences, members, seq_len);
}

std::unique_ptr<Groups> bucketed(const Sequences& sequences, const Members& members,
                                 std::int64_t batch_tokens) {
  return std::make_unique<Bucketed>(sequences, members, batch_tokens);
}

}  // namespace troupe::data
