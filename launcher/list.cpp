// troupe list models|hparams|problems
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "compute/models/model.h"
#include "compute/models/model_config.h"
#include "data/problems/problem.h"
#include "launcher/commands.h"

namespace troupe::launcher {
namespace {

template <class T>
void print(const Registry<T>& registry, bool json) {
  nlohmann::json summaries = nlohmann::json::object();
  std::size_t width = 0;
  for (const auto& [name, entry] : registry.entries()) {
    summaries[name] = entry.summary;
    width = std::max(width, name.size());
  }
  if (json) return fmt::print("{}\n", summaries.dump());
  for (const auto& [name, entry] : registry.entries()) {
    fmt::print("{:{}}  {}\n", name, width, entry.summary);
  }
}

template <class T>
void add_listing(Command& list, const std::string& name, const std::string& summary,
                 Registry<T>& (*registry)()) {
  const auto json = std::make_shared<bool>(false);
  list.subcommand(name, summary)
      .flag("--json", json.get(), "Print one JSON object, from names to summaries")
      .action([=] {
        print(registry(), *json);
        return ExitCode::kSuccess;
      });
}

}  // namespace

void add_list_command(Command& program) {
  Command list = program.subcommand("list", "Show what can be chosen by name.");
  add_listing(list, "models", "The architectures, for model.name.", compute::architectures);
  add_listing(list, "hparams", "The presets, for model.hparams.", compute::presets);
  add_listing(list, "problems", "The problems, for data.problem.", data::problems);
}

}  // namespace troupe::launcher
