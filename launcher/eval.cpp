// troupe eval MODEL [section.key=value ...]
#include <fmt/format.h>

#include <cmath>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>

#include "core/printable.h"
#include "launcher/commands.h"
#include "launcher/ranks.h"
#include "training/assessment.h"
#include "training/together.h"

namespace troupe::launcher {
namespace {

struct EvalArguments {
  std::string model;
  std::vector<std::string> settings;
  bool json = false;
};

void print(const training::Assessment& assessment, bool json) {
  const Score& score = assessment.score;
  if (json) {
    const nlohmann::ordered_json report = {{"loss", score.loss},
                                           {"perplexity", std::exp(score.loss)},
                                           {"tokens", score.tokens},
                                           {"step", assessment.step}};
    fmt::print("{}\n", report.dump());
  } else {
    fmt::print("{}: loss {:.4f}, perplexity {:.3f} over {} tokens\n",
               printable(assessment.checkpoint.string()), score.loss, std::exp(score.loss),
               fmt::group_digits(score.tokens));
  }
}

ExitCode eval(const EvalArguments& arguments) {
  return run_on_ranks([&](compute::Communicator& communicator) {
    FileSystem& fs = local_file_system();
    std::optional<training::SettingsRequest> request;
    training::together(communicator, [&] { request.emplace(fs, arguments.settings); });
    const auto assessment = training::assess(fs, communicator, arguments.model, *request);
    if (communicator.place().rank == 0) print(assessment, arguments.json);
    return std::isfinite(assessment.score.loss) ? ExitCode::kSuccess : ExitCode::kNonFinite;
  });
}

}  // namespace

void add_eval_command(Command& program) {
  const auto arguments = std::make_shared<EvalArguments>();
  program.subcommand("eval", "Score a model on its held-out data, or on data.eval=FILE.")
      .required("MODEL", &arguments->model, "A run, RUN@best, RUN@N or a checkpoint's folder")
      .optional("SETTINGS", &arguments->settings, "section.key=value ...")
      .flag("--json", &arguments->json, "Print one JSON object")
      .footer([] { return "Settings: " + training::assessment_settings(); })
      .action([arguments] { return eval(*arguments); });
}

}  // namespace troupe::launcher
