#include "compute/device_batch.h"

#include <fmt/format.h>

#include <algorithm>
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

template <class Sequences>
bool is_covered(const Sequences& sequences, std::size_t segments) {
  const auto& offsets = sequences.segment_offsets;
  return sequences.positions.size() == sequences.tokens.size() && offsets.size() == segments + 1 &&
         offsets.front() == 0 && offsets.back() == sequences.token_count() &&
         std::ranges::is_sorted(offsets);
}

void check_form(const Batch& batch, bool has_encoder) {
  const std::size_t count = batch.tokens.size();
  const std::size_t segments = std::max<std::int64_t>(batch.segment_count(), 0);
  if (batch.targets.size() != count || batch.loss_weights.size() != count ||
      !is_covered(batch, segments) || !is_covered(batch.source, has_encoder ? segments : 0)) {
    throw Error("a batch's fields and segments do not all cover the same tokens");
  }
}

/// Adds a segment of one token, which nothing attends to and which counts for nothing.
void append_idle(Batch& batch, bool has_encoder) {
  const auto grow = [](auto& sequences) {
    const std::int32_t end = sequences.segment_offsets.back() + 1;
    sequences.tokens.resize(end);
    sequences.positions.resize(end);
    sequences.segment_offsets.push_back(end);
  };
  grow(batch);
  batch.targets.resize(batch.tokens.size());
  batch.loss_weights.resize(batch.tokens.size());
  if (has_encoder) grow(batch.source);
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
  std::ranges::copy(bytes, packed.data() + offset);
  return offset;
}

}  // namespace

struct BatchUploader::Offsets {
  std::size_t seed = 0;
  std::size_t tokens = 0;
  std::size_t token_order = 0;
  std::size_t positions = 0;
  std::size_t position_order = 0;
  std::size_t segments = 0;
  /// The sizes, without pointers.
  DeviceSequences sizes;

  [[nodiscard]] DeviceSequences in(const std::byte* memory) const {
    const auto integers = [&](std::size_t at) {
      return reinterpret_cast<const std::int32_t*>(memory + at);
    };
    return {.tokens = {integers(tokens), integers(token_order), sizes.tokens.count},
            .positions = {integers(positions), integers(position_order), sizes.tokens.count},
            .segments = {integers(segments), sizes.segments.count, sizes.segments.longest},
            .dropout_seed = reinterpret_cast<const DropoutSeed*>(memory + seed)};
  }
};

BatchUploader::BatchUploader(Backend& backend, Arena& arena, const ModelConfig& model)
    : backend_(backend),
      arena_(arena),
      vocab_(model.vocab),
      context_(model.context),
      has_encoder_(has_encoder(model.name)) {}

const std::vector<std::int32_t>& BatchUploader::sorted_by_id(const std::vector<std::int32_t>& ids) {
  starts_.assign(std::ranges::max(ids) + 1, 0);
  for (const std::int32_t id : ids) ++starts_[id];
  std::exclusive_scan(starts_.begin(), starts_.end(), starts_.begin(), 0);
  order_.resize(ids.size());
  for (std::int32_t i = 0; i < std::ssize(ids); ++i) order_[starts_[ids[i]]++] = i;
  return order_;
}

template <class Sequences>
BatchUploader::Offsets BatchUploader::pack(const Sequences& sequences, RandomKey dropout_key) {
  check_bounds(sequences.tokens, vocab_, "token", "model.vocab");
  check_bounds(sequences.positions, context_, "position", "model.context");
  const DropoutSeed seed{dropout_key, sequences.first_token};
  const std::vector<std::int32_t>& offsets = sequences.segment_offsets;
  return {.seed = append(packed_, std::span(&seed, 1)),
          .tokens = append(packed_, sequences.tokens),
          .token_order = append(packed_, sorted_by_id(sequences.tokens)),
          .positions = append(packed_, sequences.positions),
          .position_order = append(packed_, sorted_by_id(sequences.positions)),
          .segments = append(packed_, offsets),
          .sizes = {
              .tokens = {.count = sequences.token_count()},
              .segments = {.count = std::ssize(offsets) - 1, .longest = longest_segment(offsets)}}};
}

void BatchUploader::choose_scored(const Batch& batch) {
  // Few different counts spare the back end a plan for each.
  constexpr std::int64_t kMultiple = 32;
  const std::int64_t weighted = batch.token_count() - std::ranges::count(batch.loss_weights, 0.0F);
  const std::int64_t wanted = round_up(weighted + 1, kMultiple);
  const std::int64_t count = 8 * wanted <= 7 * batch.token_count() ? wanted : 0;
  scored_.rows.assign(count, 0);
  scored_.targets.assign(count, 0);
  scored_.loss_weights.assign(count, 0);
  scored_.places.assign(count > 0 ? batch.token_count() : 0, static_cast<std::int32_t>(weighted));
  for (std::int32_t row = 0, place = 0; row < std::ssize(scored_.places); ++row) {
    if (batch.loss_weights[row] == 0) continue;
    scored_.rows[place] = row;
    scored_.targets[place] = batch.targets[row];
    scored_.loss_weights[place] = batch.loss_weights[row];
    scored_.places[row] = place++;
  }
}

DeviceBatch BatchUploader::upload(const Batch& batch, RandomKey dropout_key) {
  check_form(batch, has_encoder_);
  const bool is_empty = batch.tokens.empty() || (has_encoder_ && batch.source.tokens.empty());
  if (is_empty) {
    filled_ = batch;
    append_idle(filled_, has_encoder_);
  }
  const Batch& sent = is_empty ? filled_ : batch;
  check_bounds(sent.targets, vocab_, "token", "model.vocab");

  packed_.clear();
  const Offsets own = pack(sent, dropout_key);
  const Offsets source = has_encoder_ ? pack(sent.source, dropout_key) : Offsets{};
  const std::size_t targets = append(packed_, sent.targets);
  const std::size_t weights = append(packed_, sent.loss_weights);
  choose_scored(sent);
  const std::size_t scored_rows = append(packed_, scored_.rows);
  const std::size_t scored_targets = append(packed_, scored_.targets);
  const std::size_t scored_weights = append(packed_, scored_.loss_weights);
  const std::size_t scored_places = append(packed_, scored_.places);

  const Buffer memory = arena_.allocate(DType::kUint8, 1, std::ssize(packed_));
  backend_.upload(memory.data, packed_);
  const auto* bytes = memory.as<const std::byte>();
  const DeviceSequences sequences = own.in(bytes);
  const auto integers = [&](std::size_t at) {
    return reinterpret_cast<const std::int32_t*>(bytes + at);
  };
  const auto floats = [&](std::size_t at) { return reinterpret_cast<const float*>(bytes + at); };
  return {sequences,
          integers(targets),
          floats(weights),
          has_encoder_ ? source.in(bytes) : DeviceSequences{},
          sequences.segments,
          memory,
          {.rows = {.ids = integers(scored_rows), .count = std::ssize(scored_.rows)},
           .targets = integers(scored_targets),
           .loss_weights = floats(scored_weights),
           .places = {.ids = integers(scored_places), .count = std::ssize(scored_.places)}}};
}

}  // namespace troupe::compute
