// The table of settings, laid out for people.
#include <fmt/format.h>

#include <array>
#include <sstream>

#include "training/settings.h"
#include "training/settings_table.h"
#include "training/settings_toml.h"

namespace troupe::training {
namespace {

constexpr std::string_view kPageIntroduction = R"(# Settings

<!-- Generated from training/settings_table.cpp; see docs/contributing.md. -->

<!-- not run: a synopsis -->
```sh
troupe train [CONFIG.toml] [section.key=value ...]
```

The command line wins over the file, and the file over the preset. `RUN/config.toml` holds the
resolved value of every setting, and works as a `CONFIG.toml` itself.

- Numbers may be written as `3e-4`, `1_000` or `1e5`.
- On the command line, text needs no quotes, and a list is `a.txt,b.txt` or `'["a.txt", "b.txt"]'`.
- Relative paths start at the working directory, in a file too. `~/` is your home.
- A settings file is UTF-8, of at most 1 MiB, with Unix or Windows line ends.

## On resume

A resumed or branched run takes the settings that you leave out from its checkpoint. So a default
never moves in the middle of a run: making it longer keeps its warm-up, for example. The column
"Change" says what happens to another value.

| Change | Meaning |
|---|---|
| refused | The run stops before training and shows the difference. |
| accepted | The run goes on and announces it. |
| by content | Other paths are accepted if they hold [the same data](data.md#resuming). |
| per launch | Accepted. The setting is not taken from the checkpoint, so leaving it out means its default. |
| ignored | Neither taken from the checkpoint nor compared. |

`model.init_from` and `run.branch_from` count only until the run has a checkpoint of its own.
)";

std::string default_of(const Setting& setting) {
  if (!setting.derived_default.empty()) return std::string(setting.derived_default);
  const std::string text = to_toml(setting.field.get(Settings{}));
  if (text == "\"\"" || text == "[]") return "none";
  return text.starts_with('"') ? text.substr(1, text.size() - 2) : text;
}

std::string_view name_of(OnResume rule) {
  constexpr std::array<std::string_view, 5> kNames = {"refused", "accepted", "by content",
                                                      "per launch", "ignored"};
  return kNames.at(static_cast<std::size_t>(rule));
}

std::string wrap(const std::string& text, std::size_t indent) {
  constexpr std::size_t kColumns = 80;
  std::istringstream words(text);
  std::string lines;
  std::size_t column = kColumns;
  for (std::string word; words >> word;) {
    if (column + 1 + word.size() > kColumns) {
      column = indent - 1;
      lines += '\n' + std::string(column, ' ');
    }
    lines += ' ' + word;
    column += 1 + word.size();
  }
  return lines;
}

std::string presets_table() {
  std::string text =
      "\n## Presets\n\n"
      "What a preset also sets replaces the defaults above. Fine-tuning has\n"
      "[defaults of its own](data.md#defaults-for-fine-tuning). A preset's warm-up of over 100 "
      "steps\n"
      "takes at most a quarter of the run. [Optimizers](optimizers.md#defaults) says when a "
      "preset's\n"
      "Muon applies; the learning rate in its column is AdamW's.\n\n"
      "| `model.hparams` | Layers | Width | Heads | Context | Vocabulary | Batch size | Learning "
      "rate | Also sets |\n|---|---|---|---|---|---|---|---|---|\n";
  for (const auto& [name, entry] : compute::presets().entries()) {
    const compute::ModelConfig& model = entry.value.model;
    std::string batch = fmt::to_string(entry.value.batch_size);
    std::string others;
    for (const auto& [setting, value] : entry.value.recipe) {
      if (setting == "train.batch_tokens") {
        batch = value + " tokens";
      } else {
        others += fmt::format("`{}={}` ", setting, value);
      }
    }
    text += fmt::format("| {} | {} | {} | {} | {} | {} | {} | {} | {}|\n", name, model.layers,
                        model.width, model.heads, model.context,
                        model.vocab == 0 ? "the data's" : fmt::to_string(model.vocab), batch,
                        entry.value.learning_rate, others);
  }
  return text;
}

}  // namespace

std::string settings_help() {
  std::string text = "Settings, with their defaults:";
  std::string_view section;
  for (const Setting& setting : settings_table()) {
    if (setting.section() != section) text += '\n';
    section = setting.section();
    std::string help(setting.help);
    if (setting.domain.kind == Domain::Kind::kChoice ||
        setting.domain.kind == Domain::Kind::kDuration) {
      help += fmt::format(" Takes {}.", setting.domain.describe());
    }
    text += fmt::format("\n  {} ({}){}", setting.name, default_of(setting), wrap(help, 6));
  }
  return text;
}

std::string settings_page() {
  std::string text(kPageIntroduction);
  std::string_view section;
  for (const Setting& setting : settings_table()) {
    if (setting.section() != section) {
      section = setting.section();
      text += fmt::format(
          "\n## {}\n\n| Setting | Default | Takes | Change | Meaning |\n|---|---|---|---|---|\n",
          section);
    }
    text += fmt::format("| `{}` | {} | {} | {} | {} |\n", setting.name, default_of(setting),
                        setting.domain.describe(), name_of(setting.on_resume), setting.help);
  }
  return text + presets_table();
}

}  // namespace troupe::training
