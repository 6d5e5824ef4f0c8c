#include "tests/support/training_run.h"

#include <array>
#include <nlohmann/json.hpp>
#include <sstream>

#include "checkpoint/bundle/reader.h"
#include "checkpoint/catalog.h"
#include "core/error.h"
#include "core/random.h"

namespace troupe {

std::string sample_text(std::size_t bytes, std::uint64_t seed) {
  constexpr std::array kWords = {"the ",   "actor ", "enters ", "a ",    "stage ",   "and ",
                                 "bows. ", "every ", "night\n", "rank ", "speaks, ", "softly "};
  std::string text;
  for (std::uint64_t index = 0; text.size() < bytes; ++index) {
    text += kWords[key_from_seed(seed).fork(index).state % kWords.size()];
  }
  return text.substr(0, bytes);
}

Arguments small_settings() {
  return {"run.device=cpu", "run.threads=1",    "model.layers=2",     "model.width=24",
          "model.heads=2",  "train.seq_len=16", "train.batch_size=7", "optimizer.lr=0.01"};
}

Metrics read_metrics(FileSystem& fs, const Path& run) {
  Metrics metrics;
  std::istringstream lines(read_file(fs, run / "metrics.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    metrics.push_back(nlohmann::json::parse(line).get<Metrics::value_type>());
  }
  return metrics;
}

Metrics untimed(Metrics metrics) {
  for (auto& line : metrics) {
    for (const char* field : {"step_ms", "tokens_per_s", "save_wait_ms"}) line.erase(field);
  }
  return metrics;
}

std::vector<double> column(const Metrics& metrics, const std::string& field) {
  std::vector<double> values;
  for (const auto& line : metrics) {
    if (line.contains(field)) values.push_back(line.at(field));
  }
  return values;
}

State read_state(FileSystem& fs, const Path& run, std::int64_t step) {
  const checkpoint::BundleReader reader(
      fs, checkpoint::bundle_prefix(checkpoint::checkpoint_folder(run, step)));
  State state;
  for (const std::string& name : reader.names()) state[name] = reader.read(name);
  return state;
}

std::vector<std::string> differences(const State& first, const State& second) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : first) {
    if (!second.contains(name) || second.at(name) != tensor) names.push_back(name);
  }
  for (const auto& [name, tensor] : second) {
    if (!first.contains(name)) names.push_back(name);
  }
  return names;
}

TrainingRun::TrainingRun(const Arguments& settings)
    : settings_(Arguments{"train", "run.dir=" + dir().string(), "data.train=" + text_file} +
                small_settings() + settings) {}

Arguments TrainingRun::command(const Arguments& settings, int ranks) const {
  return troupe_command(settings_ + settings, ranks);
}

Outcome TrainingRun::try_train(const Arguments& settings, int ranks) const {
  return Process(command(settings, ranks)).wait();
}

Outcome TrainingRun::train(const Arguments& settings, int ranks) const {
  Outcome outcome = try_train(settings, ranks);
  if (outcome.code != 0) throw Error("training failed:\n" + outcome.out + outcome.err);
  return outcome;
}

Path TrainingRun::checkpoint(std::int64_t step) const {
  return checkpoint::checkpoint_folder(dir(), step);
}

std::vector<std::int64_t> TrainingRun::steps() const {
  return checkpoint::list_steps(local_file_system(), dir());
}

std::int64_t TrainingRun::newest_step() const {
  const std::vector<std::int64_t> all = steps();
  return all.empty() ? 0 : all.back();
}

}  // namespace troupe
