#include "diagnostics/metrics_file.h"

#include <nlohmann/json.hpp>
#include <string_view>

#include "diagnostics/score_text.h"

namespace troupe::diagnostics {
namespace {

using Json = nlohmann::ordered_json;

void add_score(Json& line, const Score& score) {
  for (const auto& [name, value] : named_metrics(score)) line[name] = value;
}

/// JSON has no NaN, so a non-finite number becomes null.
std::string line_for(const StepRecord& record) {
  Json line;
  line["step"] = record.step;
  line["loss"] = record.loss;
  line["lr"] = record.lr;
  line["grad_norm"] = record.grad_norm;
  line["step_ms"] = record.step_ms;
  line["tokens_per_s"] = record.tokens_per_s();
  line["save_wait_ms"] = record.save_wait_ms;
  if (record.score) add_score(line, *record.score);
  return line.dump() + '\n';
}

/// Where the last line of `text` starts.
std::size_t last_line_start(std::string_view text) {
  text.remove_suffix(1);
  return text.rfind('\n') + 1;
}

}  // namespace

void MetricsFile::append(std::span<const StepRecord> records) {
  std::string lines;
  for (const StepRecord& record : records) lines += line_for(record);
  file_.append(lines);
}

std::string rewind_metrics(std::string& metrics, std::int64_t step,
                           const std::optional<Score>& score) {
  std::string_view kept = metrics;
  Json last;
  for (; !kept.empty(); kept = kept.substr(0, last_line_start(kept))) {
    last = Json::parse(kept.substr(last_line_start(kept)), nullptr, /*allow_exceptions=*/false);
    if (last.is_object() && last["step"].is_number_integer() && last["step"] <= step) break;
  }
  std::string undone = metrics.substr(kept.size());
  metrics.resize(kept.size());
  if (metrics.empty()) return undone;

  if (score && last["step"] == step) {
    add_score(last, *score);
    metrics.replace(last_line_start(metrics), std::string::npos, last.dump());
  }
  if (!metrics.ends_with('\n')) metrics += '\n';
  return undone;
}

}  // namespace troupe::diagnostics
