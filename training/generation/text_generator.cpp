#include "training/generation/text_generator.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "data/problems/problem.h"
#include "training/data_state.h"

namespace troupe::training {
namespace {

constexpr auto kSettingsTaken = std::to_array<std::string_view>(
    {"train.precision", "run.device", "run.threads", "data.tokenizer"});

SavedModel find_with(FileSystem& fs, compute::Communicator& communicator, const std::string& name,
                     const SettingsRequest& request) {
  const Values values = request.given_values();
  for (const auto& [setting, value] : values) {
    if (std::ranges::count(kSettingsTaken, setting) > 0) continue;
    throw InputError(fmt::format("{} has no bearing on generation, which takes {}", setting,
                                 generation_settings()));
  }
  SavedModel saved = find_model(fs, communicator, name);
  saved.settings.run = {};
  saved.settings.parallel = {};
  assign(saved.settings, values);
  if (values.contains("data.tokenizer")) saved.tokenizer = saved.settings.data.tokenizer;
  return saved;
}

Wording wording_of(FileSystem& fs, const SavedModel& saved, const GenerationRequest& request) {
  const Settings& settings = saved.settings;
  const bool has_encoder = compute::has_encoder(settings.model.name);
  // What the ids in the model's training data stood for.
  const std::string format =
      saved.metadata
          ? parse_data_state(saved.metadata->data_state, request.model).fingerprint.format
          : "";
  data::Tokenizer tokenizer;
  const bool reads_bytes = format == "plain text" || settings.model.vocab == tokenizer.vocab();
  if (!saved.tokenizer.empty()) {
    tokenizer = {fs, saved.tokenizer.string()};
  } else if (!reads_bytes && !(has_encoder && saved.metadata)) {
    throw InputError(fmt::format(
        "{} carries no tokenizer; name the one that made its data with data.tokenizer=FOLDER",
        request.model));
  }

  data::FeatureEncoders features;
  if (has_encoder && format == data::kSymbols && settings.data.problem.empty()) {
    const auto symbols = data::symbol_encoder(settings.model.vocab - data::kReservedIds);
    features = {symbols, symbols};
  } else if (has_encoder) {
    features = data::feature_encoders(settings.data.problem, tokenizer);
  }
  return {std::move(tokenizer), std::move(features), request.chat};
}

}  // namespace

TextGenerator::TextGenerator(FileSystem& fs, const GenerationRequest& request,
                             const SettingsRequest& settings)
    : fs_(fs),
      saved_(find_with(fs, alone_, request.model, settings)),
      wording_(wording_of(fs, saved_, request)),
      decoding_(request.decoding) {
  for (const std::int32_t token : wording_.stop_tokens()) decoding_.stop_tokens.push_back(token);
}

data::TokenIds TextGenerator::encode(std::string_view prompt) const {
  data::TokenIds tokens = wording_.encode(prompt);
  compute::check_prompt(saved_.settings.model, tokens);
  return tokens;
}

bool TextGenerator::fit_together(std::span<const compute::Prompt> prompts) const {
  // An encoder takes all of its tokens in one pass. The cache comes to 1 GiB in bf16.
  constexpr std::int64_t kMostPromptTokens = 1 << 14;
  constexpr std::int64_t kMostCachedValues = 1 << 29;
  const compute::ModelConfig model = compute::resolve(saved_.settings.model);
  std::int64_t longest = 0;
  for (const auto& prompt : prompts) longest = std::max(longest, std::ssize(prompt.tokens));
  const std::int64_t prompt_tokens = std::ssize(prompts) * longest;
  const std::int64_t new_tokens = std::ssize(prompts) * std::min(decoding_.max_tokens, context());
  const std::int64_t per_token = 2 * model.decoder_depth() * model.kv_heads * model.head_width();
  return prompt_tokens <= kMostPromptTokens &&
         decoding_.beams * (prompt_tokens + new_tokens) * per_token <= kMostCachedValues;
}

void TextGenerator::load_weights() {
  if (model_) return;
  backend_ = open_backend(alone_, saved_.settings);
  model_ = load_model(fs_, alone_, *backend_, saved_);
}

std::vector<std::vector<compute::Continuation>> TextGenerator::generate(
    std::span<const compute::Prompt> prompts, const compute::TokenSink& sink) {
  load_weights();
  return compute::generate(model_->learner().network(), prompts, decoding_, sink);
}

std::string generation_settings() { return fmt::format("{}", fmt::join(kSettingsTaken, ", ")); }

}  // namespace troupe::training
