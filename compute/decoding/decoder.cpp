#include "compute/decoding/decoder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "compute/ops/ops.h"

namespace troupe::compute {
namespace {

std::int64_t longest_of(const std::vector<Decoder::Tokens>& prompts) {
  return std::ssize(*std::ranges::max_element(prompts, {}, &Decoder::Tokens::size));
}

DecoderCache cache_for(Network& network, const std::vector<Decoder::Tokens>& prompts,
                       bool are_sources, std::int64_t most_tokens) {
  const std::int64_t longest = are_sources ? 1 : longest_of(prompts);
  std::vector<std::int64_t> starts;
  starts.reserve(prompts.size());
  for (const auto& prompt : prompts)
    starts.push_back(are_sources ? 0 : longest - std::ssize(prompt));
  return {network.backend, network.arena, std::move(starts), longest + most_tokens - 1};
}

}  // namespace

struct Decoder::Packed {
  void add(std::span<const std::int32_t> more, std::int64_t first_position) {
    tokens.insert(tokens.end(), more.begin(), more.end());
    positions.resize(tokens.size());
    std::iota(positions.end() - std::ssize(more), positions.end(), first_position);
    offsets.push_back(static_cast<std::int32_t>(tokens.size()));
  }

  Tokens tokens;
  std::vector<std::int32_t> positions;
  std::vector<std::int32_t> offsets{0};
};

DeviceSequences Decoder::Sent::view() const {
  return {tokens.indices(), positions.indices(), offsets.segments()};
}

Decoder::Decoder(Network& network, const std::vector<Tokens>& prompts, std::int64_t most_tokens,
                 std::int64_t pass_tokens)
    : network_(network),
      has_encoder_(has_encoder(network.config.name)),
      cache_(cache_for(network, prompts, has_encoder_, most_tokens)),
      prompt_of_(prompts.size()) {
  std::iota(prompt_of_.begin(), prompt_of_.end(), 0);
  if (!has_encoder_) {
    read_prompts(prompts, pass_tokens);
    return;
  }
  encode(prompts);
  read_prompts(std::vector<Tokens>(prompts.size(), Tokens{Batch::kDecoderStart}), pass_tokens);
}

std::span<const float> Decoder::logits(std::int64_t sequence) const {
  const std::size_t stride = logits_.size() / prompt_of_.size();
  return std::span(logits_).subspan(sequence * stride, network_.config.vocab);
}

void Decoder::advance(std::span<const std::int32_t> parents, std::span<const std::int32_t> tokens) {
  std::vector<std::int32_t> prompt_of;
  for (const std::int32_t parent : parents) prompt_of.push_back(prompt_of_[parent]);
  prompt_of_ = std::move(prompt_of);
  cache_.select(parents);

  cache_.begin_pass(cache_.end() + 1);
  Packed packed;
  for (std::int64_t s = 0; s < std::ssize(tokens); ++s) {
    packed.add(tokens.subspan(s, 1), cache_.positions(s).begin);
  }
  classify(decode(packed));
}

DeviceIntegers Decoder::send(std::span<const std::int32_t> values) {
  return {network_.backend, network_.arena, values};
}

Decoder::Sent Decoder::send(const Packed& packed) {
  return {send(packed.tokens), send(packed.positions), send(packed.offsets)};
}

void Decoder::encode(const std::vector<Tokens>& sources) {
  Packed packed;
  for (const Tokens& source : sources) packed.add(source, 0);
  source_ = send(packed);
  network_.tape.begin({});
  encoded_ = network_.model->encode(network_.tape, source_.view());
}

void Decoder::read_prompts(const std::vector<Tokens>& prompts, std::int64_t pass_tokens) {
  const std::int64_t longest = longest_of(prompts);
  while (cache_.end() < longest) {
    std::int64_t end = cache_.end();
    for (std::int64_t tokens = 0; end < longest && tokens < pass_tokens; ++end) {
      tokens += std::ranges::count_if(
          prompts, [&](const Tokens& prompt) { return std::ssize(prompt) >= longest - end; });
    }
    cache_.begin_pass(end);
    Packed packed;
    std::vector<std::int32_t> last_rows;
    for (std::int64_t s = 0; s < std::ssize(prompts); ++s) {
      const Range part = cache_.positions(s);
      packed.add(std::span(prompts[s]).subspan(part.begin, part.size()), part.begin);
      last_rows.push_back(packed.offsets.back() - 1);
    }
    const Buffer x = decode(packed);
    if (end < longest) continue;
    classify(gather_rows(network_.backend, network_.arena, x, send(last_rows).indices()));
  }
}

Buffer Decoder::decode(const Packed& packed) {
  const Sent sent = send(packed);
  DeviceBatch batch{sent.view()};
  DeviceIntegers by_source;
  if (has_encoder_) {
    batch.source = source_.view();
    // Each sequence has one token in the pass.
    std::vector<std::int32_t> offsets(batch.source.segments.count + 1);
    for (const std::int32_t prompt : prompt_of_) ++offsets[prompt + 1];
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    by_source = send(offsets);
    batch.by_source = by_source.segments();
  }
  network_.tape.begin({.memory = &cache_});
  return network_.model->decode(network_.tape, batch, encoded_).values;
}

void Decoder::classify(const Matrix& last_rows) {
  const OutputLayer output = network_.model->output();
  const Buffer rows = network_.tape.use(
      *output.group, [&] { return compute::logits(network_.tape, last_rows, *output.table); });
  logits_.resize(rows.rows * rows.stride);
  network_.backend.download(std::as_writable_bytes(std::span(logits_)), rows.data);
}

}  // namespace troupe::compute
