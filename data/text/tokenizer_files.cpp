#include "data/text/tokenizer_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/error.h"

namespace troupe::data {
namespace {

constexpr std::int64_t kMaxFileBytes = 64 << 20;
constexpr std::array<std::string_view, 3> kMainNames = {"tokenizer.json", "spiece.model",
                                                        "tokenizer.model"};
constexpr std::array<std::string_view, 7> kOtherNames = {"tokenizer_config.json",
                                                         "special_tokens_map.json",
                                                         "added_tokens.json",
                                                         "vocab.json",
                                                         "merges.txt",
                                                         "chat_template.jinja",
                                                         "generation_config.json"};

std::string read_small_file(FileSystem& fs, const Path& file) {
  const auto status = fs.status(file);
  if (!status || status->kind != FileKind::kFile) {
    throw InputError(fmt::format("{:?} is not a regular file", file.native()));
  }
  if (status->size > kMaxFileBytes) {
    throw InputError(fmt::format("{:?} is over {} MiB, too large for a tokenizer's file",
                                 file.native(), kMaxFileBytes >> 20));
  }
  std::string contents = read_file(fs, file);
  if (contents.starts_with("version https://git-lfs")) {
    throw InputError(
        fmt::format("{:?} is a Git LFS pointer; fetch it with `git lfs pull`", file.native()));
  }
  return contents;
}

TokenizerFiles read_folder(FileSystem& fs, const Path& folder) {
  TokenizerFiles files;
  const auto take = [&](std::string_view name) {
    if (!exists(fs, folder / name)) return;
    files.push_back({std::string(name), read_small_file(fs, folder / name)});
  };
  std::ranges::for_each(kMainNames, take);
  std::ranges::for_each(kOtherNames, take);
  if (find_file(files, "generation_config.json") == nullptr && exists(fs, folder / "config.json")) {
    const TokenIds ids = end_ids(
        parse_file({{"config.json", read_small_file(fs, folder / "config.json")}}, "config.json"));
    if (!ids.empty()) {
      files.push_back({"generation_config.json",
                       fmt::format("{{\"eos_token_id\": [{}]}}\n", fmt::join(ids, ", "))});
    }
  }
  return files;
}

}  // namespace

bool has_tokenizer(FileSystem& fs, const Path& folder) {
  return is_directory(fs, folder) && std::ranges::any_of(kMainNames, [&](std::string_view name) {
           return exists(fs, folder / name);
         });
}

TokenizerFiles read_tokenizer_files(FileSystem& fs, const Path& source) {
  if (is_directory(fs, source)) return read_folder(fs, source);
  if (!exists(fs, source)) {
    throw InputError(
        "there is no such file or folder; give `bytes`, a model's folder, a tokenizer.json or a "
        "SentencePiece model");
  }
  if (std::ranges::count(kMainNames, source.filename().native()) > 0) {
    return read_folder(fs, parent_of(source));
  }
  std::string contents = read_small_file(fs, source);
  const bool is_json = source.extension() == ".json" || contents.starts_with('{');
  return {{is_json ? "tokenizer.json" : "tokenizer.model", std::move(contents)}};
}

const TokenizerFile* find_file(const TokenizerFiles& files, std::string_view name) {
  const auto found = std::ranges::find(files, name, &TokenizerFile::name);
  return found == files.end() ? nullptr : &*found;
}

const TokenizerFile& main_file(const TokenizerFiles& files) {
  for (const std::string_view name : kMainNames) {
    if (const TokenizerFile* file = find_file(files, name)) return *file;
  }
  throw InputError(fmt::format("it has none of {}", fmt::join(kMainNames, ", ")));
}

Json parse_file(const TokenizerFiles& files, std::string_view name) {
  const TokenizerFile* file = find_file(files, name);
  try {
    return file == nullptr ? Json() : Json::parse(file->contents);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", name, error.what()));
  }
}

std::optional<std::string> named_token(const TokenizerFiles& files, std::string_view role) {
  for (const std::string_view name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    const Json config = parse_file(files, name);
    const Json& token = config[role];
    if (!token.is_null()) return token.is_string() ? token.text : token["content"].string();
  }
  return std::nullopt;
}

TokenIds end_ids(const Json& config) {
  const Json& value = config["eos_token_id"];
  if (value.kind == Json::Kind::kNumber) return {value.id()};
  TokenIds ids;
  for (const Json& item : value.items) ids.push_back(item.id());
  return ids;
}

}  // namespace troupe::data
