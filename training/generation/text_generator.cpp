#include "training/generation/text_generator.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "data/problems/problem.h"

namespace troupe::training {
namespace {

constexpr auto kSettingsTaken = std::to_array<std::string_view>(
    {"train.precision", "run.device", "run.threads", "data.tokenizer", "model.context"});

SavedModel find_with(FileSystem& fs, compute::Communicator& communicator, const std::string& name,
                     const SettingsRequest& request) {
  const Values values = request.given_values();
  for (const auto& [setting, value] : values) {
    if (std::ranges::count(kSettingsTaken, setting) > 0) continue;
    throw InputError(fmt::format("{} has no bearing on generation, which takes {}", setting,
                                 generation_settings()));
  }
  SavedModel saved = find_model(fs, communicator, name);
  check_context(saved, request.given().model.context);
  saved.settings.run = {};
  saved.settings.parallel = {};
  // The path that the run began with may be gone, so only one that is given now counts.
  saved.settings.data.tokenizer.clear();
  assign(saved.settings, values);
  return saved;
}

Wording wording_of(FileSystem& fs, const SavedModel& saved, const GenerationRequest& request) {
  const Settings& settings = saved.settings;
  const bool has_encoder = compute::has_encoder(settings.model.name);
  const std::optional<data::Tokenizer> found =
      tokenizer_of(fs, saved, settings.data.tokenizer, "data.tokenizer");
  // A run with an encoder may have learned a problem's symbols, which need none.
  if (!found && !(has_encoder && saved.metadata)) {
    throw InputError(fmt::format(
        "{} carries no tokenizer; name the one that made its data with data.tokenizer=FOLDER",
        request.model));
  }
  data::Tokenizer tokenizer = found.value_or(data::Tokenizer());

  data::FeatureEncoders features;
  if (has_encoder && !found && settings.data.problem.empty()) {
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
  decoding_.restart = wording_.restart();
}

data::TokenIds TextGenerator::encode(std::string_view prompt) const {
  data::TokenIds tokens = wording_.encode(prompt);
  if (std::ssize(tokens) > context() && !has_fixed_context(saved_.settings.model)) {
    throw InputError(fmt::format(
        "the prompt has {} tokens, but the model's context is {}; a larger model.context lets it "
        "read further than it was trained to",
        tokens.size(), context()));
  }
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
