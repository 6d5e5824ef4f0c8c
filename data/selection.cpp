#include "data/selection.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <set>

#include "core/error.h"
#include "data/example_readers.h"
#include "data/file_patterns.h"

namespace troupe::data {
namespace {

struct WeightedPattern {
  std::string pattern;
  std::optional<double> weight;
};

WeightedPattern split_weight(FileSystem& fs, const std::string& entry) {
  const std::size_t at = entry.rfind('@');
  if (at == std::string::npos || exists(fs, entry)) return {entry};
  double weight = 0;
  const char* end = entry.data() + entry.size();
  const auto [stop, error] = std::from_chars(entry.data() + at + 1, end, weight);
  if (stop != end || error != std::errc()) return {entry};
  if (!(weight > 0) || !std::isnormal(static_cast<float>(weight))) {
    throw InputError(fmt::format("the weight in {:?} must be a number above 0", entry));
  }
  return {entry.substr(0, at), weight};
}

void check_suits_model(const Path& file, Content content, const DatasetOptions& options) {
  const bool is_text = content == Content::kDocuments || content == Content::kChats;
  if (options.has_encoder && is_text) {
    throw InputError(fmt::format("{:?} holds {}, but {} has an encoder and learns from pairs: {}",
                                 file.native(),
                                 content == Content::kChats ? "chats" : "plain text or tokens",
                                 options.model, kKindsOfPairs));
  }
  if (!options.has_encoder && !is_text && content != Content::kCompletions) {
    throw InputError(fmt::format(
        "{:?} holds pairs for a model with an encoder, such as model.name=transformer or t5; {} "
        R"(learns pairs from JSON Lines with "prompt" and "completion", and data.raw=true reads any )"
        "file as bytes",
        file.native(), options.model));
  }
}

/// The files of each kind, in the order of their first ones.
std::vector<Selection> by_kind(FileSystem& fs, const std::vector<Path>& files,
                               const DatasetOptions& options) {
  std::vector<Selection> kinds;
  for (const Path& file : files) {
    const Content content =
        options.raw ? Content::kDocuments : content_of(fs, file, options.has_encoder);
    check_suits_model(file, content, options);
    const bool holds_examples = content != Content::kDocuments;
    auto kind = std::ranges::find(kinds, holds_examples, &Selection::holds_examples);
    if (kind == kinds.end()) kind = kinds.insert(kind, {{}, holds_examples, true});
    kind->files.push_back(file);
    kind->holds_only_records = kind->holds_only_records && content == Content::kRecords;
  }
  return kinds;
}

Path normal(const Path& file) { return absolute(file).lexically_normal(); }

std::set<Path> paths_of(const std::vector<Selection>& selections) {
  std::set<Path> paths;
  for (const Selection& selection : selections) {
    for (const Path& file : selection.files) paths.insert(normal(file));
  }
  return paths;
}

Selection of_one_kind(FileSystem& fs, const std::vector<std::string>& patterns,
                      const std::set<Path>& held_out, const DatasetOptions& options) {
  const auto is_held_out = [&](const Path& file) { return held_out.contains(normal(file)); };
  std::vector<Path> files;
  for (const std::string& pattern : patterns) {
    std::vector<Path> found = find_files(fs, {pattern}, Split::kTrain, options.outputs);
    if (is_directory(fs, pattern) && !std::ranges::all_of(found, is_held_out)) {
      std::erase_if(found, is_held_out);
    }
    std::ranges::move(found, std::back_inserter(files));
  }
  std::vector<Selection> kinds = by_kind(fs, files, options);
  if (kinds.size() == 1) return std::move(kinds.front());
  throw InputError(fmt::format(
      "of {:?} and {:?}, one holds running text and the other examples; pick one kind with a glob "
      "such as '*.jsonl', or mix them with weights, as in books@3,chats.jsonl@1",
      kinds[0].files.front().native(), kinds[1].files.front().native()));
}

}  // namespace

std::vector<Selection> select_train(FileSystem& fs, const DatasetOptions& options,
                                    const std::vector<Selection>& eval) {
  const std::set<Path> held_out = paths_of(eval);
  std::vector<Selection> parts;
  blame("data.train", [&] {
    if (options.train.empty()) throw InputError("give files to read, or a data.problem");
    for (const std::string& entry : options.train) {
      const auto [pattern, weight] = split_weight(fs, entry);
      if (!weight) continue;
      parts.push_back(of_one_kind(fs, {pattern}, held_out, options));
      parts.back().weight = *weight;
    }
    if (parts.empty()) {
      parts.push_back(of_one_kind(fs, options.train, held_out, options));
    } else if (parts.size() < options.train.size()) {
      throw InputError("in a mixture, every entry needs its @WEIGHT");
    }
  });
  return parts;
}

std::vector<Selection> select_eval(FileSystem& fs, const DatasetOptions& options) {
  std::vector<Selection> parts;
  blame("data.eval", [&] {
    for (const std::string& entry : options.eval) {
      if (!split_weight(fs, entry).weight) continue;
      throw InputError(fmt::format("{:?} has a weight, but evaluation scores all once", entry));
    }
    parts = by_kind(fs, find_files(fs, options.eval, Split::kEval, options.outputs), options);
  });
  return parts;
}

bool overlap(const std::vector<Selection>& first, const std::vector<Selection>& second) {
  const std::set<Path> others = paths_of(second);
  return std::ranges::any_of(paths_of(first),
                             [&](const Path& path) { return others.contains(path); });
}

void blame(std::string_view setting, const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", setting, error.what()));
  } catch (const IoError& error) {
    // These are the path's fault; others may pass.
    if (error.code() != std::errc::permission_denied &&
        error.code() != std::errc::filename_too_long) {
      throw;
    }
    throw InputError(fmt::format("{}: {}", setting, error.what()));
  }
}

}  // namespace troupe::data
