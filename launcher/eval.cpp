// troupe eval MODEL [section.key=value ...]
#include <fmt/format.h>

#include <cmath>
#include <memory>
#include <optional>

#include "launcher/commands.h"
#include "launcher/ranks.h"
#include "launcher/report.h"
#include "training/assessment.h"
#include "training/together.h"

namespace troupe::launcher {
namespace {

struct EvalArguments {
  std::string model;
  std::vector<std::string> settings;
  bool json = false;
};

Report report_of(const training::Assessment& assessment) {
  const Score& score = assessment.score;
  Report report{.json = {{"loss", score.loss},
                         {"perplexity", std::exp(score.loss)},
                         {"tokens", score.tokens}}};
  if (assessment.step) report.json["step"] = *assessment.step;
  for (std::size_t i = 0; i < kMetricNames.size(); ++i) {
    report.json[std::string(kMetricNames.at(i))] = score[static_cast<Metric>(i)];
  }
  report.lines = {
      fmt::format("{}: loss {:.4f}, perplexity {:.3f} over {} tokens", assessment.folder.string(),
                  score.loss, std::exp(score.loss), fmt::group_digits(score.tokens)),
      fmt::format("accuracy {:.4f}, accuracy_top5 {:.4f}, accuracy_per_sequence {:.4f}",
                  score.accuracy, score.accuracy_top5, score.accuracy_per_sequence)};
  return report;
}

ExitCode eval(const EvalArguments& arguments) {
  return run_on_ranks([&](compute::Communicator& communicator) {
    FileSystem& fs = local_file_system();
    std::optional<training::SettingsRequest> request;
    training::together(communicator, [&] { request.emplace(fs, arguments.settings); });
    const auto assessment = training::assess(fs, communicator, arguments.model, *request);
    if (communicator.place().rank == 0) print_report(report_of(assessment), arguments.json);
    return std::isfinite(assessment.score.loss) ? ExitCode::kSuccess : ExitCode::kNonFinite;
  });
}

}  // namespace

void add_eval_command(Command& program) {
  const auto arguments = std::make_shared<EvalArguments>();
  program.subcommand("eval", "Score a model on its held-out data, or on data.eval=FILE.")
      .required("MODEL", &arguments->model,
                "A run, RUN@best, RUN@N, a checkpoint or a Hugging Face folder")
      .optional("SETTINGS", &arguments->settings, "section.key=value ...")
      .flag("--json", &arguments->json, "Print one JSON object")
      .footer([] { return "Settings: " + training::assessment_settings(); })
      .action([arguments] { return eval(*arguments); });
}

}  // namespace troupe::launcher
