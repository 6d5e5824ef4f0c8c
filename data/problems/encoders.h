// Feature encoders: between text and the ids of a model with an encoder.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "data/text/tokenizer.h"

namespace troupe::data {

inline constexpr std::int32_t kPadding = 0;
inline constexpr std::int32_t kEndOfSequence = 1;
inline constexpr std::int32_t kReservedIds = 2;

/// Any number of threads may use one at a time.
class FeatureEncoder {
 public:
  virtual ~FeatureEncoder() = default;

  /// With the reserved ids.
  [[nodiscard]] virtual std::int64_t vocab() const = 0;
  /// What the ids stand for. A model makes sense only of ids with the meaning that it learned.
  [[nodiscard]] virtual std::string meaning() const = 0;

  /// Adds no kEndOfSequence, which ends both sides of the examples that problems write.
  /// Throws InputError for text that has no ids.
  [[nodiscard]] virtual TokenIds encode(std::string_view text) const = 0;
  /// Leaves out the reserved ids.
  [[nodiscard]] virtual std::string decode(std::span<const std::int32_t> ids) const = 0;
};

/// The `meaning` of a symbol encoder, and of TFRecords that come with no problem or tokenizer.
inline constexpr std::string_view kSymbols = "numbered symbols";

/// Whole numbers below `symbols` with spaces between them: "0 1 0" is 2, 3, 2.
std::shared_ptr<const FeatureEncoder> symbol_encoder(std::int64_t symbols);

/// The tokenizer's own ids if it reserves the first two, as T5's does. Else they move up by two.
std::shared_ptr<const FeatureEncoder> text_encoder(const Tokenizer& tokenizer);

struct FeatureEncoders {
  std::shared_ptr<const FeatureEncoder> inputs;
  std::shared_ptr<const FeatureEncoder> targets;
};

}  // namespace troupe::data
