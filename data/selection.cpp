#include "data/selection.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <cmath>
#include <optional>
#include <set>

#include "core/error.h"
#include "core/parse_number.h"
#include "data/example_readers.h"
#include "data/file_patterns.h"
#include "data/tabbed_pairs.h"
#include "data/text/text_reader.h"

namespace troupe::data {
namespace {

struct WeightedPattern {
  std::string pattern;
  std::optional<double> weight;
};

WeightedPattern split_weight(FileSystem& fs, const std::string& entry) {
  const std::size_t at = entry.rfind('@');
  if (at == std::string::npos || exists(fs, entry)) return {entry};
  const auto given = parse_number<double>(std::string_view(entry).substr(at + 1));
  if (!given) return {entry};
  const double weight = *given;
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

bool has_columns_of_examples(std::string_view start) {
  constexpr auto kUsual =
      std::to_array<std::string_view>({"answer", "completion", "instruction", "messages", "output",
                                       "prompt", "question", "response", "target", "text"});
  std::string header(line_content(start.substr(0, line_size(start))));
  std::erase_if(header, [](char c) { return c == '"' || c == ' '; });
  std::vector<std::string> columns;
  boost::split(columns, boost::to_lower_copy(header), boost::is_any_of(",;\t"));
  return std::ranges::find_first_of(columns, kUsual) != columns.end();
}

bool is_plain_text(const FileHead& file) {
  return file.packing == Packing::kNone && format_of(file) == FileFormat::kText;
}

/// A model would learn the bytes of such files without complaint. `patterns` found the file.
void check_is_text(const FileHead& file, const std::vector<std::string>& patterns) {
  if (file.start.find('\0') != std::string::npos &&
      std::ranges::count(patterns, file.path.native()) == 0) {
    throw InputError(fmt::format(
        "{:?} has zero bytes, so it is not UTF-8 text; move it away, pick the text with a glob "
        "such as '*.txt', or read any file as bytes with data.raw=true",
        file.path.native()));
  }
  if (file.extension() == ".csv" && has_columns_of_examples(file.start)) {
    throw InputError(fmt::format(
        "{:?} is a table, and CSV is not read; convert it to JSON Lines, as with duckdb -c \"COPY "
        "(FROM 'in.csv') TO 'out.jsonl'\", save pairs as .tsv, or read its bytes with "
        "data.raw=true",
        file.path.native()));
  }
}

Content checked_content(FileSystem& fs, const FileHead& file,
                        const std::vector<std::string>& patterns, const DatasetOptions& options) {
  const Content content = content_of(fs, file, options.has_encoder);
  if (options.unchecked) return content;
  if (content == Content::kDocuments && is_plain_text(file)) check_is_text(file, patterns);
  if (content == Content::kTabbedPairs) refuse_title(fs, file.path);
  return content;
}

/// The files of each kind, in the order of their first ones.
std::vector<Selection> by_kind(FileSystem& fs, const std::vector<Path>& files,
                               const std::vector<std::string>& patterns,
                               const DatasetOptions& options) {
  std::vector<Selection> kinds;
  for (const Path& file : files) {
    const FileHead head(fs, file);
    const Content content =
        options.raw ? Content::kDocuments : checked_content(fs, head, patterns, options);
    check_suits_model(file, content, options);
    const bool holds_examples = content != Content::kDocuments;
    auto kind = std::ranges::find(kinds, holds_examples, &Selection::holds_examples);
    if (kind == kinds.end()) kind = kinds.insert(kind, {{}, holds_examples, true});
    kind->files.push_back(file);
    if (!options.raw && !holds_examples && head.start.find("\r\n") != std::string::npos &&
        is_plain_text(head)) {
      kind->with_carriage_returns = file;
    }
    kind->holds_only_records = kind->holds_only_records && content == Content::kRecords;
  }
  return kinds;
}

Path normal(const Path& file) { return absolute(file).lexically_normal(); }

/// Files, by their paths and by what they are under any other name.
class FileSet {
 public:
  FileSet(FileSystem& fs, const std::vector<Selection>& selections) : fs_(fs) {
    for (const Selection& selection : selections) {
      for (const Path& file : selection.files) {
        paths_.insert(normal(file));
        identities_.insert(identity_of(file));
      }
    }
    identities_.erase(Identity{});
  }

  [[nodiscard]] bool has_path(const Path& file) const {
    return !paths_.empty() && paths_.contains(normal(file));
  }
  [[nodiscard]] bool has_file(const Path& file) const {
    return has_path(file) || (!identities_.empty() && identities_.contains(identity_of(file)));
  }

 private:
  using Identity = decltype(FileStatus::identity);

  [[nodiscard]] Identity identity_of(const Path& file) const {
    return fs_.status(file).value_or(FileStatus()).identity;
  }

  FileSystem& fs_;
  std::set<Path> paths_;
  std::set<Identity> identities_;
};

Selection of_one_kind(FileSystem& fs, const std::vector<std::string>& patterns,
                      const FileSet& held_out, const DatasetOptions& options) {
  const auto is_held_out = [&](const Path& file) {
    return options.unchecked ? held_out.has_path(file) : held_out.has_file(file);
  };
  std::vector<Path> files;
  for (const std::string& pattern : patterns) {
    std::vector<Path> found = find_files(fs, {pattern}, Split::kTrain, options.outputs);
    const bool leaves_out =
        options.unchecked ? is_directory(fs, pattern) && !std::ranges::all_of(found, is_held_out)
                          : is_directory(fs, pattern) || !exists(fs, pattern);
    if (leaves_out) std::erase_if(found, is_held_out);
    std::ranges::move(found, std::back_inserter(files));
  }
  // To train and evaluate on the very same files is no accident.
  if (files.empty()) files = find_files(fs, patterns, Split::kTrain, options.outputs);
  std::vector<Selection> kinds = by_kind(fs, files, patterns, options);
  if (kinds.size() == 1) return std::move(kinds.front());
  throw InputError(fmt::format(
      "of {:?} and {:?}, one holds running text and the other examples; pick one kind with a glob "
      "such as '*.jsonl', or mix them with weights, as in books@3,chats.jsonl@1",
      kinds[0].files.front().native(), kinds[1].files.front().native()));
}

}  // namespace

std::vector<Selection> select_train(FileSystem& fs, const DatasetOptions& options,
                                    const std::vector<Selection>& eval) {
  const FileSet held_out(fs, eval);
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
    parts = by_kind(fs, find_files(fs, options.eval, Split::kEval, options.outputs), options.eval,
                    options);
  });
  return parts;
}

bool overlap(FileSystem& fs, const std::vector<Selection>& first,
             const std::vector<Selection>& second) {
  const FileSet others(fs, second);
  return std::ranges::any_of(first, [&](const Selection& selection) {
    return std::ranges::any_of(selection.files,
                               [&](const Path& file) { return others.has_file(file); });
  });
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
