// From a command line to resolved settings:
//
//   request = SettingsRequest(fs, arguments)
//   (look for a checkpoint in run.dir, else at run.branch_from, else at model.init_from)
//   experiment = request.resolve(fs, {kind, from_toml(that checkpoint's settings)})
//   (on a resume or a branch: check_resume and data::check_same_data)
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "training/settings.h"

namespace troupe::training {

/// Where a launch starts from, which supplies the settings that it does not give.
struct Origin {
  enum class Kind : std::uint8_t {
    kScratch,
    /// `model.init_from`: the model's sizes carry over.
    kWeights,
    /// A resume or `run.branch_from`: all carries over but what belongs to one launch, such as
    /// `train.stop_at` or `run.threads`. So no default moves in the middle of a run.
    kCheckpoint,
  };
  Kind kind = Kind::kScratch;
  Settings settings;
  /// The folder with the model's own tokenizer, if it has one: the default of `data.tokenizer`. A
  /// resume reads it in place of the path that the run began with, which may be gone.
  Path tokenizer;
  /// The weights were published, so the defaults are those for fine-tuning. So they are for any
  /// weights that have a tokenizer.
  bool pretrained = false;
};

struct Experiment {
  Settings settings;
  data::Dataset dataset;
  /// Lines to announce, such as the settings that carried over from a checkpoint.
  std::vector<std::string> notes;
};

/// The settings that one launch gives, each valid on its own.
class SettingsRequest {
 public:
  /// `arguments` are "[CONFIG.toml] [section.key=value ...]"; a later value wins.
  /// Throws one InputError that names every unknown or impossible setting.
  SettingsRequest(FileSystem& fs, const std::vector<std::string>& arguments);

  /// The given values over the plain defaults. `run`, `parallel` and `model.init_from` are enough
  /// to open the device and find the origin; take the rest from `resolve`.
  [[nodiscard]] const Settings& given() const { return given_; }

  /// Only those that were given.
  [[nodiscard]] Values given_values() const;
  /// The request as if it had also given `values`, last.
  [[nodiscard]] SettingsRequest with(const Values& values) const;

  /// Fills in the rest and opens the data. All of the crew's ranks call it together, and get the
  /// same answer. It writes only to `data.dir`, and only once the settings are found sound.
  /// Throws InputError for settings that cannot work together and for bad data files.
  [[nodiscard]] Experiment resolve(FileSystem& fs, const Origin& origin = {},
                                   const data::Crew& crew = {}) const;
  /// The same as far as that can be without the data, which need not exist. Writes nothing.
  [[nodiscard]] Settings resolve_without_data(FileSystem& fs, const Origin& origin = {}) const;

 private:
  Settings given_;
  std::set<std::string, std::less<>> given_names_;
};

/// In `run.dir`: the default of `data.dir`.
inline constexpr const char* kDataFolder = "data";

data::DatasetOptions dataset_options(const Settings& settings);

}  // namespace troupe::training
