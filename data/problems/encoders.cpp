#include "data/problems/encoders.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "core/error.h"
#include "core/parse_number.h"
#include "data/token_file.h"

namespace troupe::data {
namespace {

/// Those of `ids` that are not reserved, less `shift`.
TokenIds unreserved(std::span<const std::int32_t> ids, std::int32_t shift) {
  TokenIds kept;
  for (const std::int32_t id : ids) {
    if (id >= kReservedIds) kept.push_back(id - shift);
  }
  return kept;
}

class SymbolEncoder final : public FeatureEncoder {
 public:
  explicit SymbolEncoder(std::int64_t symbols) : symbols_(symbols) {}

  [[nodiscard]] std::int64_t vocab() const override { return symbols_ + kReservedIds; }
  [[nodiscard]] std::string meaning() const override { return std::string(kSymbols); }

  [[nodiscard]] TokenIds encode(std::string_view text) const override {
    TokenIds ids;
    std::istringstream words{std::string(text)};
    for (std::string word; words >> word;) {
      const std::int32_t symbol = parse_number<std::int32_t>(word).value_or(-1);
      if (symbol < 0 || symbol >= symbols_) {
        throw InputError(
            fmt::format("{:?} is not a symbol: give numbers from 0 to {} with spaces between them",
                        word.substr(0, 40), symbols_ - 1));
      }
      ids.push_back(symbol + kReservedIds);
    }
    return ids;
  }

  [[nodiscard]] std::string decode(std::span<const std::int32_t> ids) const override {
    return fmt::to_string(fmt::join(unreserved(ids, kReservedIds), " "));
  }

 private:
  std::int64_t symbols_;
};

class TextEncoder final : public FeatureEncoder {
 public:
  explicit TextEncoder(const Tokenizer& tokenizer)
      : tokenizer_(tokenizer),
        shift_(tokenizer.end_of_text() == kEndOfSequence &&
                       tokenizer.decode(TokenIds{kPadding}).empty()
                   ? 0
                   : kReservedIds) {}

  [[nodiscard]] std::int64_t vocab() const override { return tokenizer_.vocab() + shift_; }
  [[nodiscard]] std::string meaning() const override {
    return fmt::format("{}{}", token_format(tokenizer_).name,
                       shift_ == 0 ? "" : " after two reserved ids");
  }

  [[nodiscard]] TokenIds encode(std::string_view text) const override {
    TokenIds ids = tokenizer_.encode(text);
    for (std::int32_t& id : ids) id += shift_;
    return ids;
  }

  [[nodiscard]] std::string decode(std::span<const std::int32_t> ids) const override {
    return tokenizer_.decode(unreserved(ids, shift_));
  }

 private:
  Tokenizer tokenizer_;
  std::int32_t shift_;
};

}  // namespace

std::shared_ptr<const FeatureEncoder> symbol_encoder(std::int64_t symbols) {
  return std::make_shared<SymbolEncoder>(symbols);
}

std::shared_ptr<const FeatureEncoder> text_encoder(const Tokenizer& tokenizer) {
  return std::make_shared<TextEncoder>(tokenizer);
}

}  // namespace troupe::data
