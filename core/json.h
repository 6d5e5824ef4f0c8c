// JSON that came from elsewhere. It has no source file, as nlohmann's templates are slow to build.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "core/error.h"
#include "core/file_system.h"

namespace troupe {

/// Copying or printing a value recurses, so deeper ones are refused.
inline constexpr int kMaxJsonDepth = 64;

inline bool nests_too_deeply(std::string_view json) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < json.size() && depth <= kMaxJsonDepth; ++i) {
    const char c = json[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      ++depth;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return depth > kMaxJsonDepth;
}

/// Throws InputError that begins with `subject`, unless `text` is a JSON object.
inline nlohmann::json parse_json_object(std::string_view text, const std::string& subject) {
  if (nests_too_deeply(text)) {
    throw InputError(fmt::format("{} is nested over {} levels deep", subject, kMaxJsonDepth));
  }
  try {
    nlohmann::json json = nlohmann::json::parse(text);
    if (!json.is_object()) throw InputError(subject + " is not a JSON object");
    return json;
  } catch (const nlohmann::json::exception& error) {
    const std::string_view what = error.what();
    const std::string_view reason = what.substr(what.find(' ') + 1);
    throw InputError(fmt::format("{} is not valid JSON: {}", subject,
                                 reason.substr(0, reason.find("; last read"))));
  }
}

/// The same for a file, which may have at most `max_mib` MiB.
inline nlohmann::json read_json_object(FileSystem& fs, const Path& file, std::int64_t max_mib) {
  const std::string subject = fmt::format("{:?}", file.string());
  const auto status = fs.status(file);
  if (!status || status->kind != FileKind::kFile) {
    throw InputError(subject + " is missing, or is not a file");
  }
  if (status->size > max_mib << 20) {
    throw InputError(fmt::format("{} is over the limit of {} MiB", subject, max_mib));
  }
  return parse_json_object(read_file(fs, file), subject);
}

}  // namespace troupe
