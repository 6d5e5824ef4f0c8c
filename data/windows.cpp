#include "data/windows.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "data/permutation.h"

namespace troupe::data {
namespace {

class Windows final : public BatchSource {
 public:
  Windows(TokenStream tokens, std::int64_t seq_len, std::optional<RandomKey> order)
      : tokens_(std::move(tokens)), seq_len_(seq_len), order_(order) {}

  [[nodiscard]] std::int64_t example_count() const override {
    const std::int64_t targets = tokens_.size() - 1;
    return order_ ? targets / seq_len_ : ceil_div(targets, seq_len_);
  }

  void fill(std::int64_t position, Range rows, Batch& batch) const override {
    const std::int64_t count = example_count();
    batch.clear();
    batch.first_token = rows.begin * seq_len_;
    for (std::int64_t at = position + rows.begin; at < position + rows.end; ++at) {
      if (order_) {
        append(permuted(at % count, count, order_->fork(at / count)), batch);
      } else if (at < count) {
        append(at, batch);
      }
    }
  }

 private:
  void append(std::int64_t window, Batch& batch) const {
    const std::int64_t first = window * seq_len_;
    const std::int64_t length = std::min(seq_len_, tokens_.size() - 1 - first);
    const std::int64_t total = batch.token_count() + length;
    const auto grown = [&](std::vector<std::int32_t>& values) {
      values.resize(total);
      return std::span(values).last(length);
    };
    tokens_.read(first, grown(batch.tokens));
    tokens_.read(first + 1, grown(batch.targets));
    const auto positions = grown(batch.positions);
    std::iota(positions.begin(), positions.end(), 0);
    batch.loss_weights.resize(total, 1.0F);
    batch.segment_offsets.push_back(static_cast<std::int32_t>(total));
    batch.example_ids.push_back(window);
  }

  TokenStream tokens_;
  std::int64_t seq_len_;
  /// Nothing for one pass in order.
  std::optional<RandomKey> order_;
};

}  // namespace

std::unique_ptr<BatchSource> shuffled_windows(TokenStream tokens, std::int64_t seq_len,
                                              std::uint64_t seed) {
  return std::make_unique<Windows>(std::move(tokens), seq_len,
                                   key_from_seed(seed).named("example order"));
}

std::unique_ptr<BatchSource> ordered_windows(TokenStream tokens, std::int64_t seq_len) {
  return std::make_unique<Windows>(std::move(tokens), seq_len, std::nullopt);
}

}  // namespace troupe::data
