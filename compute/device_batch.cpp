#include "compute/device_batch.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <span>
#include <string_view>

#include "core/error.h"
#include "core/shape.h"

namespace troupe::compute {
namespace {

constexpr std::int64_t kFieldAlignment = 256;

void check_bounds(const std::vector<std::int32_t>& values, std::int64_t bound,
                  std::string_view what, std::string_view setting) {
  for (const std::int32_t value : values) {
    if (value < 0 || value >= bound) {
      throw InputError(
          fmt::format("the data holds the {} {}, but {} is {}", what, value, setting, bound));
    }
  }
}

void check_form(const Batch& batch) {
  const std::size_t count = batch.tokens.size();
  const auto& offsets = batch.segment_offsets;
  if (batch.targets.size() != count || batch.positions.size() != count ||
      batch.loss_weights.size() != count || offsets.empty() || offsets.front() != 0 ||
      offsets.back() != batch.token_count() || !std::ranges::is_sorted(offsets)) {
    throw Error("a batch's fields and segments do not all cover the same tokens");
  }
}

std::int64_t longest_segment(const std::vector<std::int32_t>& offsets) {
  std::int32_t longest = 0;
  for (std::size_t i = 1; i < offsets.size(); ++i) {
    longest = std::max(longest, offsets[i] - offsets[i - 1]);
  }
  return longest;
}

// Returns the offset of the copy.
template <class Values>
std::size_t append(std::vector<std::byte>& packed, const Values& values) {
  const std::span bytes = std::as_bytes(std::span(values));
  const std::size_t offset = packed.size();
  packed.resize(offset + round_up(std::ssize(bytes), kFieldAlignment));
  std::memcpy(packed.data() + offset, bytes.data(), bytes.size());
  return offset;
}

}  // namespace

BatchUploader::BatchUploader(Backend& backend, Arena& arena, std::int64_t vocab,
                             std::int64_t context)
    : backend_(backend),
      arena_(arena),
      vocab_(vocab),
      context_(context),
      filler_{.tokens = {0},
              .targets = {0},
              .positions = {0},
              .loss_weights = {0},
              .segment_offsets = {0, 1}} {}

void BatchUploader::sort_by_id(const std::vector<std::int32_t>& ids,
                               std::vector<std::int32_t>& order) {
  starts_.assign(std::max(vocab_, context_), 0);
  for (const std::int32_t id : ids) ++starts_[id];
  std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), 0);
  order.resize(ids.size());
  for (std::int32_t i = 0; i < std::ssize(ids); ++i) order[starts_[ids[i]]++] = i;
}

DeviceBatch BatchUploader::upload(const Batch& batch, RandomKey dropout_key) {
  check_form(batch);
  const Batch& sent = batch.tokens.empty() ? filler_ : batch;
  check_bounds(sent.tokens, vocab_, "token", "model.vocab");
  check_bounds(sent.targets, vocab_, "token", "model.vocab");
  check_bounds(sent.positions, context_, "position", "model.context");
  sort_by_id(sent.tokens, token_order_);
  sort_by_id(sent.positions, position_order_);

  packed_.clear();
  const DropoutSeed dropout_seed{dropout_key, sent.first_token};
  const std::size_t seed = append(packed_, std::span(&dropout_seed, 1));
  const std::size_t tokens = append(packed_, sent.tokens);
  const std::size_t token_order = append(packed_, token_order_);
  const std::size_t positions = append(packed_, sent.positions);
  const std::size_t position_order = append(packed_, position_order_);
  const std::size_t targets = append(packed_, sent.targets);
  const std::size_t weights = append(packed_, sent.loss_weights);
  const std::size_t offsets = append(packed_, sent.segment_offsets);

  const Buffer memory = arena_.allocate(DType::kUint8, 1, std::ssize(packed_));
  backend_.upload(memory.data, packed_);
  const auto field = [&](std::size_t offset) {
    return memory.slice_cols(static_cast<std::int64_t>(offset), 0);
  };
  const auto integers = [&](std::size_t offset) { return field(offset).as<const std::int32_t>(); };
  return {
      .tokens = {integers(tokens), integers(token_order), sent.token_count()},
      .positions = {integers(positions), integers(position_order), sent.token_count()},
      .targets = integers(targets),
      .loss_weights = field(weights).as<const float>(),
      .segments = {integers(offsets), sent.segment_count(), longest_segment(sent.segment_offsets)},
      .dropout_seed = field(seed).as<const DropoutSeed>(),
      .memory = memory};
}

}  // namespace troupe::compute
