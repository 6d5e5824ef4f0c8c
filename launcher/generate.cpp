// troupe generate MODEL (--prompt TEXT | --prompts FILE) [OPTION...] [section.key=value ...]
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <utility>

#include "compute/parallel/together.h"
#include "core/printable.h"
#include "data/text/line_reader.h"
#include "diagnostics/log.h"
#include "launcher/commands.h"
#include "launcher/job_environment.h"
#include "launcher/report.h"
#include "training/generation/text_generator.h"

namespace troupe::launcher {
namespace {

using compute::Continuation;
using compute::Ending;
using training::Domain;
using Text = std::optional<std::string>;

constexpr std::int64_t kDefaultMaxTokens = 256;
constexpr std::int64_t kDefaultBatchSize = 64;

/// Numbers come as text, so that they are read and refused as settings are.
struct GenerateArguments {
  std::string model;
  std::vector<std::string> settings;
  Text prompt;
  Text prompts;
  Text system;
  Text max_tokens;
  Text temperature;
  Text top_k;
  Text top_p;
  Text seed;
  Text beams;
  Text length_penalty;
  Text batch_size;
  bool chat = false;
  bool json = false;
};

template <class Number>
Number number_from(std::string_view option, const Text& text, Number otherwise, Domain domain) {
  if (!text) return otherwise;
  domain.kind = std::is_integral_v<Number> ? Domain::Kind::kInteger : Domain::Kind::kNumber;
  try {
    return std::get<Number>(domain.parse(*text));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", option, error.what()));
  }
}

training::GenerationRequest request_from(const GenerateArguments& given) {
  if (given.prompt && given.prompts) throw InputError("give either --prompt or --prompts");
  for (const std::string& setting : given.settings) {
    if (setting.find('=') != std::string::npos) continue;
    throw InputError(fmt::format(
        "{:?} is not section.key=value; a prompt goes after --prompt, in quotes", setting));
  }
  training::GenerationRequest request{.model = given.model};
  if (given.chat || given.system) request.chat = {given.system};

  compute::DecodingOptions& options = request.decoding;
  options.max_tokens = number_from("--max-tokens", given.max_tokens, kDefaultMaxTokens, {.min = 1});
  options.sampling = {
      .temperature =
          number_from("--temperature", given.temperature, given.top_k || given.top_p ? 1. : 0., {}),
      .top_k = number_from<std::int64_t>("--top-k", given.top_k, 0, {}),
      .top_p = number_from("--top-p", given.top_p, 1., {.max = 1, .excludes_min = true})};
  options.seed = number_from<std::int64_t>("--seed", given.seed, 0, {});
  options.beams = number_from<std::int64_t>("--beams", given.beams, 1, {.min = 1, .max = 256});
  options.length_penalty =
      number_from("--length-penalty", given.length_penalty, 1., {.min = -10, .max = 10});
  if (options.beams > 1 && options.sampling.temperature > 0) {
    throw InputError("beam search does not sample: drop --temperature, --top-k and --top-p");
  }
  if (options.beams == 1 && given.length_penalty) {
    throw InputError("--length-penalty is for beam search, which needs --beams 2 or more");
  }
  return request;
}

/// Decodes prompts in batches, and prints what comes of them in their order.
class Session {
 public:
  Session(training::TextGenerator& generator, const GenerateArguments& given)
      : generator_(generator), given_(given) {}

  /// The waiting prompts are decoded once there are `batch_size` of them, or no more fit.
  void add(std::string_view text, data::TokenIds tokens, std::int64_t batch_size) {
    compute::Prompt prompt{std::move(tokens), count_++};
    batch_.push_back(prompt);
    if (!generator_.fit_together(batch_)) {
      batch_.pop_back();
      flush();
      batch_.push_back(std::move(prompt));
    }
    texts_.emplace_back(text);
    if (std::ssize(batch_) >= batch_size) flush();
  }

  void flush() {
    if (batch_.empty()) return;
    const bool streams = batch_.size() == 1 && !given_.json;
    training::Wording::Stream stream(generator_.wording());
    const auto results = generator_.generate(batch_, [&](std::int64_t, std::int32_t token) {
      if (streams) show(stream.push(token));
    });
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Continuation& best = results[i].front();
      ++endings_.at(static_cast<std::size_t>(best.ending));
      has_restarted_ = has_restarted_ || best.restarted;
      has_empty_ = has_empty_ || best.tokens.empty();
      if (given_.json) {
        print_json(json_of(i, results[i]));
      } else {
        show(streams ? stream.finish() : generator_.wording().decode(best.tokens));
        fmt::print("\n");
      }
    }
    flush_output();
    batch_.clear();
    texts_.clear();
  }

  /// Tells of what the output itself does not show.
  void warn() const {
    const auto warn_of = [&](Ending ending, const std::string& limit) {
      const std::int64_t cut = endings_.at(static_cast<std::size_t>(ending));
      if (cut == 0) return;
      diagnostics::log().warning(
          count_ == 1 ? "the output was cut off at " + limit
                      : fmt::format("{} of {} outputs were cut off at {}", cut, count_, limit));
    };
    warn_of(Ending::kContext,
            fmt::format("the end of the model's context of {} tokens", generator_.context()));
    if (!given_.max_tokens) {
      warn_of(Ending::kMaxTokens,
              fmt::format("{} tokens; --max-tokens allows more", kDefaultMaxTokens));
    }
    if (has_restarted_) {
      diagnostics::log().warning(fmt::format(
          "text outgrew the model's context of {} tokens, and went on without sight of its start",
          generator_.context()));
    }
    if (has_empty_ && generator_.wording().could_chat()) {
      diagnostics::log().warning("the model had nothing to add; with --chat it answers the prompt");
    }
    if (count_ > 1 && has_line_break_) {
      diagnostics::log().warning("some outputs take several lines; --json keeps them apart");
    }
  }

 private:
  void show(const std::string& text) {
    has_line_break_ = has_line_break_ || text.find_first_of("\r\n") != std::string::npos;
    fmt::print("{}", is_terminal_ ? printable(text) : text);
    flush_output();
  }

  [[nodiscard]] Json json_of(const Continuation& continuation) const {
    constexpr std::array kEndings = {"stop_token", "max_tokens", "context"};
    return {{"text", generator_.wording().decode(continuation.tokens)},
            {"tokens", continuation.tokens},
            {"ending", kEndings.at(static_cast<std::size_t>(continuation.ending))}};
  }

  [[nodiscard]] Json json_of(std::size_t index, const std::vector<Continuation>& beams) const {
    Json json = {{"prompt", texts_[index]}, {"prompt_tokens", batch_[index].tokens.size()}};
    json.update(json_of(beams.front()));
    if (beams.size() == 1) return json;
    for (const Continuation& beam : beams) {
      json["beams"].emplace_back(json_of(beam))["score"] = beam.score;
    }
    return json;
  }

  training::TextGenerator& generator_;
  const GenerateArguments& given_;
  bool is_terminal_ = output_is_terminal();
  std::vector<compute::Prompt> batch_;
  std::vector<std::string> texts_;
  std::uint64_t count_ = 0;
  /// By Ending.
  std::array<std::int64_t, 3> endings_{};
  bool has_line_break_ = false;
  bool has_empty_ = false;
  bool has_restarted_ = false;
};

void add_lines(const GenerateArguments& given, std::int64_t beams,
               training::TextGenerator& generator, Session& session) {
  const bool is_input = given.prompts.value_or("-") == "-";
  const bool is_typed = is_input && isatty(STDIN_FILENO) == 1;
  const std::int64_t batch_size =
      number_from("--batch-size", given.batch_size,
                  is_typed ? 1 : ceil_div(kDefaultBatchSize, beams), {.min = 1, .max = 4096});
  const Path file = is_input ? "/dev/stdin" : given.prompts.value_or("");
  data::LineReader lines(local_file_system(), file);
  if (is_typed) {
    generator.load_weights();
    fmt::print(stderr, "Type a prompt and press Enter. Ctrl-D ends.\n");
  }
  bool has_any = is_typed;
  while (const auto line = lines.next()) {
    has_any = true;
    data::TokenIds tokens;
    try {
      tokens = generator.encode(line->text);
    } catch (const InputError& error) {
      session.flush();
      data::refuse_line(file, line->number, error.what());
    }
    session.add(line->text, std::move(tokens), batch_size);
  }
  if (!has_any) throw InputError(file.string() + " holds no prompt; give one with --prompt TEXT");
  session.flush();
}

ExitCode generate(const GenerateArguments& given) try {
  // Tokens come one after another, so more ranks would only repeat the first.
  if (launched_rank().value_or(0) != 0) return ExitCode::kSuccess;
  FileSystem& fs = local_file_system();
  const training::GenerationRequest request = request_from(given);
  training::TextGenerator generator(fs, request, {fs, given.settings});
  Session session(generator, given);
  if (given.prompt) {
    session.add(*given.prompt, generator.encode(*given.prompt), 1);
  } else {
    add_lines(given, request.decoding.beams, generator, session);
  }
  session.warn();
  return ExitCode::kSuccess;
} catch (const compute::JobError& error) {
  diagnostics::log().error(error.what());
  return error.code();
} catch (const compute::NonFiniteError& error) {
  diagnostics::log().error(error.what());
  return ExitCode::kNonFinite;
}

}  // namespace

void add_generate_command(Command& program) {
  const auto given = std::make_shared<GenerateArguments>();
  program.subcommand("generate", "Continue a prompt, answer a chat, or decode a source.")
      .required("MODEL", &given->model,
                "A run, RUN@best, RUN@N, a checkpoint or a Hugging Face folder")
      .optional("SETTINGS", &given->settings, "section.key=value ...")
      .optional("--prompt", &given->prompt, "One prompt, whose output is streamed")
      .optional("--prompts", &given->prompts,
                "A file with a prompt on each line (default: standard input)")
      .flag("--chat", &given->chat, "Make the prompt a user's message in the model's chat format")
      .optional("--system", &given->system, "A system message; implies --chat")
      .optional("--max-tokens", &given->max_tokens,
                fmt::format("The most new tokens for a prompt (default {})", kDefaultMaxTokens))
      .optional("--temperature", &given->temperature,
                "0 is greedy (the default, or 1 with --top-k or --top-p)")
      .optional("--top-k", &given->top_k, "Sample among this many of the likeliest tokens")
      .optional("--top-p", &given->top_p, "Sample among the likeliest that have this probability")
      .optional("--seed", &given->seed, "Of the sampling (default 0)")
      .optional("--beams", &given->beams, "The width of beam search (default 1: none)")
      .optional("--length-penalty", &given->length_penalty,
                "Beams score their log probability over their length to this power (default 1)")
      .optional("--batch-size", &given->batch_size,
                fmt::format("The most prompts decoded together (default {} over the beams)",
                            kDefaultBatchSize))
      .flag("--json", &given->json, "Print a JSON object on one line for each prompt")
      .footer([] { return "Settings: " + training::generation_settings(); })
      .action([given] { return generate(*given); });
}

}  // namespace troupe::launcher
