#include "data/text/tokenize.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "core/error.h"
#include "data/file_patterns.h"
#include "diagnostics/log.h"
#include "launcher/commands.h"
#include "launcher/ranks.h"
#include "launcher/report.h"
#include "training/open_data.h"
#include "training/together.h"

namespace troupe::launcher {
namespace {

constexpr std::int64_t kMaxThreads = 1024;
constexpr double kMinShardMb = 0.001;
constexpr double kMaxShardMb = 2000;

struct Arguments {
  std::string tokenizer;
  std::vector<std::string> patterns;
  std::string out;
  bool ids = false;
  bool plain = false;
  double eval_fraction = 0;
  double shard_mb = 0;
  std::int64_t threads = 0;
};

void check(const Arguments& arguments) {
  if (arguments.ids != arguments.out.empty()) throw InputError("give either --out DIR or --ids");
  if (arguments.ids && (arguments.eval_fraction != 0 || arguments.shard_mb != 0)) {
    throw InputError("--eval-fraction and --shard-mb need --out");
  }
  if (std::isnan(arguments.eval_fraction) || arguments.eval_fraction < 0 ||
      arguments.eval_fraction >= 1) {
    throw InputError("--eval-fraction must be at least 0 and below 1");
  }
  if (arguments.shard_mb != 0 &&
      (std::isnan(arguments.shard_mb) || arguments.shard_mb < kMinShardMb ||
       arguments.shard_mb > kMaxShardMb)) {
    throw InputError(fmt::format("--shard-mb must be from {} to {}", kMinShardMb, kMaxShardMb));
  }
  if (arguments.threads < 0 || arguments.threads > kMaxThreads) {
    throw InputError(fmt::format("--threads must be from 1 to {}", kMaxThreads));
  }
}

void report(const data::ShardSet& set, std::string_view purpose) {
  if (set.files.empty()) return;
  diagnostics::log().info(fmt::format("{} tokens for {} in {} shard{}, from {}",
                                      fmt::group_digits(set.tokens), purpose, set.files.size(),
                                      set.files.size() == 1 ? "" : "s", set.files[0].native()));
}

ExitCode tokenize(const Arguments& arguments, compute::Communicator& communicator) {
  FileSystem& fs = local_file_system();
  const data::Crew crew =
      training::crew_of(communicator, std::clamp<std::int64_t>(arguments.threads, 0, kMaxThreads));
  data::Tokenizer tokenizer;
  std::vector<Path> files;
  training::together(communicator, [&] {
    check(arguments);
    tokenizer = data::Tokenizer(fs, arguments.tokenizer);
    files = data::find_files(fs, arguments.patterns, data::Split::kTrain, {arguments.out});
  });
  training::together(communicator, [&] {
    if (!arguments.ids) {
      const data::TokenizeOptions options{arguments.plain, arguments.eval_fraction,
                                          std::llround(arguments.shard_mb * 1e6)};
      const auto folder = [&](const std::string& /*key*/) { return Path(arguments.out); };
      const auto shards = data::write_shards(fs, files, tokenizer, folder, options, crew);
      report(shards.train, "training");
      report(shards.eval, "evaluation");
    } else if (crew.rank == 0) {
      data::write_ids(fs, files, tokenizer, arguments.plain, crew.threads,
                      [](std::string_view text) {
                        if (std::fwrite(text.data(), 1, text.size(), stdout) < text.size())
                          flush_output();
                      });
      flush_output();
    }
  });
  return ExitCode::kSuccess;
}

}  // namespace

void add_tokenize_command(Command& program) {
  const auto arguments = std::make_shared<Arguments>();
  program.subcommand("tokenize", "Turn text into token shards, or print its ids")
      .required("TOKENIZER", &arguments->tokenizer,
                "bytes, a model's folder, a tokenizer.json or a SentencePiece model")
      .required("FILE", &arguments->patterns,
                "Text or JSON Lines with \"text\", also as .gz or .zst; folders and globs")
      .optional("--out", &arguments->out, "The folder for the shards; the same command resumes")
      .flag("--ids", &arguments->ids, "Print a line of ids for each document instead")
      .optional("--eval-fraction", &arguments->eval_fraction,
                "The share of the tokens, from their end, to hold out")
      .flag("--plain", &arguments->plain, "Keep text that spells a special token as text")
      .optional("--shard-mb", &arguments->shard_mb, "Megabytes of text for each shard")
      .optional("--threads", &arguments->threads,
                "For each rank; by default, its share of the cores")
      .action([arguments] {
        return run_on_ranks([&](compute::Communicator& communicator) {
          return tokenize(*arguments, communicator);
        });
      });
}

}  // namespace troupe::launcher
