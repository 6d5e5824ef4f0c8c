// JSON from elsewhere as nlohmann's documents, for code that changes or prints it. It passes the
// checks of core/json_tree.h first. There is no source file, as nlohmann is slow to build.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "core/error.h"
#include "core/foreign_files.h"
#include "core/json_tree.h"

namespace troupe {

/// Throws InputError that begins with `subject`, unless `text` is a JSON object.
inline nlohmann::json parse_json_object(std::string_view text, const std::string& subject) {
  check_json_object(text, subject);
  return nlohmann::json::parse(text);
}

/// The same for a file, which may have at most `max_mib` MiB.
inline nlohmann::json read_json_object(FileSystem& fs, const Path& file, std::int64_t max_mib) {
  const std::string subject = fmt::format("{:?}", file.string());
  if (const auto status = fs.status(file); !status || status->kind != FileKind::kFile) {
    throw InputError(subject + " is missing, or is not a file");
  }
  return parse_json_object(read_limited(fs, file, max_mib), subject);
}

}  // namespace troupe
