// The defaults that follow from a preset, the starting weights, the data or other settings.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "training/settings_table.h"

namespace troupe::training {

/// What the defaults need to know of the data. The initializers stand in until it is open.
struct DataFacts {
  std::int64_t vocab = 256;
  /// 0 without examples.
  std::int64_t longest_example = 0;
  bool has_running_text = true;
  /// In an epoch.
  std::int64_t rows = 1;
};

/// Settings on their way to being resolved. Take the three steps in order; the last two may be
/// taken again with better facts.
struct Draft {
  Settings settings;
  /// Those that were given or carried over.
  std::set<std::string, std::less<>> decided;
  /// The weights are trained already, so the preset's recipe is not for them.
  bool fine_tunes = false;
  /// The preset would have chosen Muon, but for a setting of the optimizer that was given.
  bool gave_up_muon = false;
  /// It waits for the run's length.
  std::optional<std::int64_t> preset_warmup;

  void choose_model();
  /// `train.seq_len`, `model.context` and `model.vocab`. It does not use `facts.rows`.
  void choose_sizes(const DataFacts& facts);
  void choose_recipe(const DataFacts& facts);
};

std::int64_t steps_in_epochs(const TrainSettings& train, std::int64_t rows);

}  // namespace troupe::training
