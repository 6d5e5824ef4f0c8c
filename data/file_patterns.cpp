#include "data/file_patterns.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "core/error.h"
#include "core/suggest.h"
#include "data/text/shard_folder.h"

namespace troupe::data {
namespace {

bool has_wildcards(const std::string& text) {
  return text.find_first_of("*?[") != std::string::npos;
}

std::vector<std::string> names_in(FileSystem& fs, const Path& folder) {
  const Path listed = folder.empty() ? "." : folder;
  return is_directory(fs, listed) ? fs.list(listed) : std::vector<std::string>();
}

void add_matches(FileSystem& fs, const Path& folder, const Path& part, std::vector<Path>& matches) {
  if (!folder.empty() && !is_directory(fs, folder)) return;
  if (exists(fs, folder / part)) {
    matches.push_back(folder / part);
  } else if (has_wildcards(part)) {
    for (const std::string& name : names_in(fs, folder)) {
      if (fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) == 0) matches.push_back(folder / name);
    }
  }
}

/// Whether `link` leads to a folder that the way to it has passed through.
bool leads_back(const Path& link) {
  std::error_code ignored;
  for (Path above = absolute(link); above.has_relative_path();) {
    above = above.parent_path();
    if (equivalent(above, link, ignored)) return true;
  }
  return false;
}

bool is_among(const Path& folder, const std::vector<Path>& others) {
  std::error_code ignored;
  return std::ranges::any_of(others,
                             [&](const Path& other) { return equivalent(folder, other, ignored); });
}

bool is_run(FileSystem& fs, const Path& folder) {
  return exists(fs, folder / "config.toml") && exists(fs, folder / "metrics.jsonl");
}

void add_folder(FileSystem& fs, const Path& folder, Split split, const std::vector<Path>& outputs,
                std::vector<Path>& files) {
  if (is_among(folder, outputs)) return;
  if (is_shard_folder(fs, folder)) {
    const FinishedShards shards = require_finished(fs, folder);
    // A folder with nothing held out may as well have been made for evaluation.
    const bool held_out = split == Split::kEval && !shards.eval.files.empty();
    std::ranges::copy((held_out ? shards.eval : shards.train).files, std::back_inserter(files));
    return;
  }
  for (const std::string& name : fs.list(folder)) {
    const auto status = name.starts_with('.') ? std::nullopt : fs.status(folder / name);
    if (!status) continue;
    if (status->kind != FileKind::kDirectory) {
      if (status->kind != FileKind::kFile || status->size > 0) files.push_back(folder / name);
    } else if (!is_run(fs, folder / name) && !(status->is_link && leads_back(folder / name))) {
      add_folder(fs, folder / name, split, outputs, files);
    }
  }
}

[[noreturn]] void refuse(FileSystem& fs, const Path& pattern) {
  const std::string& text = pattern.native();
  if (is_directory(fs, pattern)) {
    throw InputError(fmt::format("the folder {:?} has no files but hidden or empty ones", text));
  }
  if (has_wildcards(text)) throw InputError(fmt::format("no file matches {:?}", text));
  const Path folder = pattern.parent_path();
  const std::string other = nearest(pattern.filename().native(), names_in(fs, folder));
  throw InputError(fmt::format(
      "there is no file {:?}{}", text,
      other.empty() ? "" : fmt::format("; the nearest name is {:?}", (folder / other).native())));
}

}  // namespace

std::vector<Path> find_files(FileSystem& fs, const std::vector<std::string>& patterns, Split split,
                             const std::vector<Path>& outputs) {
  std::vector<Path> files;
  for (const Path pattern : patterns) {
    if (is_directory(fs, pattern) && is_among(pattern, outputs)) {
      throw InputError(fmt::format(
          "the folder {:?} would be both read and written; choose another for the output",
          pattern.native()));
    }
    std::vector<Path> matches{Path()};
    for (const Path& part : pattern) {
      std::vector<Path> deeper;
      for (const Path& folder : matches) add_matches(fs, folder, part, deeper);
      matches = std::move(deeper);
    }
    std::erase(matches, Path());
    const std::size_t before = files.size();
    std::ranges::copy_if(matches, std::back_inserter(files),
                         [&](const Path& path) { return !is_directory(fs, path); });
    if (files.size() == before) {
      for (const Path& folder : matches) add_folder(fs, folder, split, outputs, files);
    }
    if (files.size() == before) refuse(fs, pattern);
  }
  return files;
}

}  // namespace troupe::data
