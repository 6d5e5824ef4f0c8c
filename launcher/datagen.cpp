// troupe datagen PROBLEM DIR [data.key=value ...]
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <memory>

#include "core/printable.h"
#include "data/problems/records.h"
#include "data/selection.h"
#include "launcher/commands.h"
#include "launcher/ranks.h"
#include "training/open_data.h"
#include "training/together.h"

namespace troupe::launcher {
namespace {

using data::RecordSplit;

struct DatagenArguments {
  std::string problem;
  std::string dir;
  std::vector<std::string> settings;
};

void convert_pairs(FileSystem& fs, const DatagenArguments& arguments,
                   const data::ProblemRecords& records, int threads) {
  constexpr auto kTaken =
      std::to_array<std::string_view>({"data.train", "data.eval", "data.tokenizer"});
  const training::SettingsRequest request(fs, arguments.settings);
  for (const auto& [name, value] : request.given_values()) {
    if (std::ranges::count(kTaken, name) > 0) continue;
    throw InputError(fmt::format("datagen takes {}, but not {}", fmt::join(kTaken, ", "), name));
  }
  const training::DataSettings& given = request.given().data;
  if (given.train.empty()) {
    throw InputError(arguments.problem + " needs your pairs, as in data.train=pairs.tsv");
  }
  const data::DatasetOptions options{.train = given.train,
                                     .eval = given.eval,
                                     .outputs = {arguments.dir},
                                     .model = arguments.problem,
                                     .has_encoder = true};
  const auto dev = data::select_eval(fs, options);
  const auto train = data::select_train(fs, options, dev);
  if (train.size() > 1)
    throw InputError("data.train: datagen writes each pair once, and takes no weights");
  const auto encoders = data::feature_encoders(arguments.problem, {fs, given.tokenizer});
  records.convert(RecordSplit::kTrain, train.front().files, encoders, threads);
  if (!dev.empty()) records.convert(RecordSplit::kDev, dev.front().files, encoders, threads);
}

void write_records(const DatagenArguments& arguments, int threads) {
  FileSystem& fs = local_file_system();
  const data::ProblemRecords records(fs, arguments.problem, arguments.dir);
  if (arguments.dir.empty() || (exists(fs, arguments.dir) && !is_directory(fs, arguments.dir))) {
    throw InputError(fmt::format("{:?} is not a folder", arguments.dir));
  }
  const bool takes_pairs = data::problems().find(arguments.problem).takes_pairs();
  if (takes_pairs) {
    convert_pairs(fs, arguments, records, threads);
  } else if (!arguments.settings.empty()) {
    throw InputError(arguments.problem + " makes its own examples, and takes no settings");
  }
  for (const RecordSplit split : {RecordSplit::kTrain, RecordSplit::kDev, RecordSplit::kTest}) {
    const bool is_kept = !takes_pairs && !records.find(split).empty();
    for (const Path& file : records.find_or_draw(split)) {
      fmt::print("{}{}\n", printable(file.native()), is_kept ? " (already there)" : "");
    }
  }
}

ExitCode datagen(const DatagenArguments& arguments) {
  return run_on_ranks([&](compute::Communicator& communicator) {
    const data::Crew crew = training::crew_of(communicator, 0);
    training::together(communicator, [&] {
      if (crew.rank == 0) write_records(arguments, crew.threads);
    });
    return ExitCode::kSuccess;
  });
}

}  // namespace

void add_datagen_command(Command& program) {
  const auto arguments = std::make_shared<DatagenArguments>();
  program.subcommand("datagen", "Write a problem's examples as TFRecord files.")
      .required("PROBLEM", &arguments->problem, "One from `troupe list problems`")
      .required("DIR", &arguments->dir, "The folder for the files, to give as data.dir")
      .optional("SETTINGS", &arguments->settings,
                "For your own pairs: data.train=FILE [data.eval=FILE] [data.tokenizer=PATH]")
      .action([arguments] { return datagen(*arguments); });
}

}  // namespace troupe::launcher
