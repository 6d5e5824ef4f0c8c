// Generating with a saved model, outside any run.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compute/decoding/generator.h"
#include "compute/parallel/solo_communicator.h"
#include "training/generation/wording.h"
#include "training/hub/saved_model.h"
#include "training/settings_request.h"

namespace troupe::training {

struct GenerationRequest {
  /// A run, a checkpoint or a Hugging Face folder.
  std::string model;
  /// The model adds its own stop tokens, and decides `restart`.
  compute::DecodingOptions decoding;
  std::optional<Chat> chat;
};

/// A whole model in this process, with its tokenizer. It only reads the model's files, so it is
/// safe beside a running job. It throws Error or compute::JobError.
class TextGenerator {
 public:
  /// Refuses a setting that has no bearing on generation. Reads no weights yet.
  TextGenerator(FileSystem& fs, const GenerationRequest& request, const SettingsRequest& settings);

  [[nodiscard]] const Wording& wording() const { return wording_; }
  [[nodiscard]] std::int64_t context() const { return saved_.settings.model.context; }

  /// Throws InputError for a prompt that the model cannot take.
  [[nodiscard]] data::TokenIds encode(std::string_view prompt) const;
  /// Whether decoding these together stays within the bounds on a batch's memory.
  [[nodiscard]] bool fit_together(std::span<const compute::Prompt> prompts) const;

  /// The first `generate` does it if need be.
  void load_weights();
  /// As compute::generate.
  std::vector<std::vector<compute::Continuation>> generate(std::span<const compute::Prompt> prompts,
                                                           const compute::TokenSink& sink = {});

 private:
  FileSystem& fs_;
  compute::SoloCommunicator alone_;
  SavedModel saved_;
  Wording wording_;
  compute::DecodingOptions decoding_;
  std::unique_ptr<compute::Backend> backend_;
  std::unique_ptr<LocalModel> model_;
};

/// The settings that a TextGenerator takes, for people.
std::string generation_settings();

}  // namespace troupe::training
