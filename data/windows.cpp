#include "data/windows.h"

#include <algorithm>
#include <numeric>

namespace troupe::data {
namespace {

class Windows final : public Sequences {
 public:
  Windows(TokenStream tokens, std::int64_t seq_len)
      : tokens_(std::move(tokens)), seq_len_(seq_len) {}

  [[nodiscard]] std::int64_t count() const override {
    return ceil_div(tokens_.size() - 1, seq_len_);
  }

  [[nodiscard]] Extent extent(std::int64_t window) const override {
    const std::int64_t length = std::min(seq_len_, tokens_.size() - 1 - window * seq_len_);
    return {.tokens = length, .length = length};
  }

  void append(std::int64_t window, Batch& batch) const override {
    const std::int64_t first = window * seq_len_;
    const std::int64_t length = extent(window).tokens;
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
  }

 private:
  TokenStream tokens_;
  std::int64_t seq_len_;
};

}  // namespace

std::unique_ptr<Sequences> windows(TokenStream tokens, std::int64_t seq_len) {
  return std::make_unique<Windows>(std::move(tokens), seq_len);
}

}  // namespace troupe::data
