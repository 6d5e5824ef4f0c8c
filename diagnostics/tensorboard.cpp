#include "diagnostics/tensorboard.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <vector>

#include "core/proto/event.pb.h"
#include "core/records.h"
#include "diagnostics/score_text.h"

namespace troupe::diagnostics {
namespace {

constexpr std::string_view kPrefix = "events.out.tfevents.";
constexpr std::string_view kSuffix = ".troupe";
constexpr const char* kEvalLossTag = "eval_loss";
constexpr int kSessionStart = 1;

double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

proto::Event event_at(std::int64_t step, double time = now()) {
  proto::Event event;
  event.set_wall_time(time);
  event.set_step(step);
  return event;
}

void add_scalar(proto::Event& event, const std::string& tag, double number) {
  proto::Summary::Value& value = *event.mutable_summary()->add_value();
  value.set_tag(tag);
  value.set_simple_value(static_cast<float>(number));
}

void add_score(proto::Event& event, const Score& score) {
  for (const auto& [tag, value] : named_metrics(score)) add_scalar(event, tag, value);
}

std::string record_of(const proto::Event& event) {
  std::string record;
  append_record(record, event.SerializeAsString());
  return record;
}

std::string score_record(std::int64_t step, const Score& score) {
  proto::Event event = event_at(step);
  add_score(event, score);
  return record_of(event);
}

/// A file's records without those after a step, and without a torn end.
struct Rewound {
  std::string records;
  /// Whether it holds a step that was trained, and the evaluation of the last.
  bool has_steps = false;
  bool has_evaluation = false;
};

Rewound rewind(std::string_view records, std::int64_t step) {
  Rewound kept;
  proto::Event event;
  while (const auto payload = take_record(records)) {
    if (!event.ParseFromArray(payload->data(), static_cast<int>(payload->size()))) break;
    if (event.has_summary() && event.step() > step) continue;
    append_record(kept.records, *payload);
    for (const proto::Summary::Value& value : event.summary().value()) {
      kept.has_steps = kept.has_steps || value.tag() == "loss";
      if (event.step() == step && value.tag() == kEvalLossTag) kept.has_evaluation = true;
    }
  }
  return kept;
}

}  // namespace

Path begin_events(FileSystem& fs, const Path& run, std::int64_t step, std::optional<Score> score,
                  const Publish& publish) {
  std::vector<std::string> names = fs.list(run);
  std::erase_if(names, [](const std::string& name) {
    return !name.starts_with(kPrefix) || !name.ends_with(kSuffix);
  });

  // TensorBoard reads the files in the order of their names, whatever the hosts' clocks said.
  std::int64_t newest = 0;
  if (!names.empty()) {
    const std::string_view digits = std::string_view(names.back()).substr(kPrefix.size());
    std::from_chars(digits.begin(), digits.end(), newest);
  }
  const std::int64_t number = std::max(newest + 1, static_cast<std::int64_t>(now()));

  for (; !names.empty(); names.pop_back()) {
    const Rewound kept = rewind(read_file(fs, run / names.back()), step);
    // Always a new file: a job that was presumed dead may still have the old one open.
    publish(names.back(), kept.records);
    if (kept.has_evaluation) score.reset();
    if (kept.has_steps) break;  // The files before it end where this one starts.
  }

  proto::Event version = event_at(0);
  version.set_file_version("brain.Event:2");
  proto::Event start = event_at(step + 1);
  start.mutable_session_log()->set_status(kSessionStart);
  const std::string name = fmt::format("{}{}{}", kPrefix, number, kSuffix);
  publish(name, record_of(version) + record_of(start) + (score ? score_record(step, *score) : ""));
  return run / name;
}

void EventFile::append(std::span<const StepRecord> records) {
  // Steps are reported a few at a time, the last of them just now.
  double time = now();
  for (const StepRecord& record : records) time -= record.step_ms / 1000;

  std::string bytes;
  for (const StepRecord& record : records) {
    proto::Event event = event_at(record.step, time += record.step_ms / 1000);
    add_scalar(event, "loss", record.loss);
    add_scalar(event, "lr", record.lr);
    add_scalar(event, "grad_norm", record.grad_norm);
    add_scalar(event, "step_ms", record.step_ms);
    add_scalar(event, "tokens_per_s", record.tokens_per_s());
    if (record.score) add_score(event, *record.score);
    bytes += record_of(event);
  }
  file_.append(bytes);
}

void EventFile::append_save(std::int64_t step, double seconds) {
  proto::Event event = event_at(step);
  add_scalar(event, "save_s", seconds);
  file_.append(record_of(event));
}

}  // namespace troupe::diagnostics
