#include "training/settings_request.h"

#include <fmt/format.h>

#include <span>
#include <sstream>

#include "core/error.h"
#include "core/file_system.h"
#include "training/settings_table.h"
#include "training/settings_toml.h"

namespace troupe::training {
namespace {

constexpr std::int64_t kLargestFile = 1 << 20;

bool exists(FileSystem& fs, const std::string& text) {
  try {
    return fs.status(text).has_value();
  } catch (const IoError&) {
    return false;  // Such as a list that is too long to be a name.
  }
}

/// Files of a sweep often have an "=" in their path.
bool names_a_file(FileSystem& fs, const std::string& argument) {
  return argument.find('=') == std::string::npos ||
         (argument.ends_with(".toml") && exists(fs, argument));
}

Assignments read_settings_file(FileSystem& fs, const std::string& path) {
  constexpr std::string_view kElsewhere = "data goes in data.train=FILE, and a run in run.dir=DIR";
  const auto status = fs.status(path);
  if (!status || status->kind != FileKind::kFile) {
    throw InputError(
        fmt::format("{:?} is neither a settings file nor section.key=value; {}", path, kElsewhere));
  }
  if (status->size > kLargestFile) {
    throw InputError(
        fmt::format("{:?} is over 1 MiB, too large for a settings file; {}", path, kElsewhere));
  }
  try {
    Assignments read = read_toml(read_file(fs, path), path);
    if (!path.ends_with(".toml") && read.values.empty() && !read.problems.empty()) {
      read.problems.back() += fmt::format("; {}", kElsewhere);
    }
    return read;
  } catch (const IoError& error) {
    throw InputError(error.what());
  }
}

/// Takes a TOML array, what a shell leaves of one, and paths between commas.
std::vector<std::string> split_paths(FileSystem& fs, std::string text) {
  if (auto quoted = read_toml_strings(text)) return *quoted;
  if (text.find(',') != std::string::npos && exists(fs, text)) return {text};
  if (text.starts_with('[') && text.ends_with(']') && !exists(fs, text)) {
    text = text.substr(1, text.size() - 2);
  }
  std::vector<std::string> paths;
  std::istringstream items(text);
  for (std::string path; std::getline(items >> std::ws, path, ',');) paths.push_back(path);
  return paths;
}

Value parse_argument(FileSystem& fs, const Setting& setting, const std::string& text) {
  const Domain& domain = setting.domain;
  if (text.ends_with('\r')) {
    throw InputError(
        fmt::format("{:?} ends in a carriage return; save the script with Unix line ends", text));
  }
  if (setting.section() == "model" && domain.kind == Domain::Kind::kChoice &&
      text.find('/') != std::string::npos) {
    throw InputError(fmt::format("{:?} is a path, which goes in model.init_from", text));
  }
  // A checkpoint stores the settings as TOML, which has no way to write other bytes.
  if (read_toml_strings(to_toml(text)) != std::vector{text}) {
    throw InputError(fmt::format("{:?} is not UTF-8", text));
  }
  if (domain.kind == Domain::Kind::kPaths) return parse_paths(split_paths(fs, text));
  const auto quoted = read_toml_strings(text);
  return domain.parse(quoted && !text.starts_with('[') ? quoted->front() : text);
}

Assignments read_arguments(FileSystem& fs, std::span<const std::string> arguments) {
  Assignments result;
  for (const std::string& argument : arguments) {
    const std::size_t equals = argument.find('=');
    std::string place;
    try {
      if (equals == std::string::npos) {
        throw InputError(fmt::format(
            "{:?} is not section.key=value; a settings file comes first, and a list has commas",
            argument));
      }
      const std::string name = argument.substr(0, equals);
      const Setting& setting = find_setting(name);
      place = name + ": ";
      result.values[name] = parse_argument(fs, setting, argument.substr(equals + 1));
    } catch (const InputError& error) {
      result.problems.push_back(place + error.what());
    }
  }
  return result;
}

}  // namespace

SettingsRequest::SettingsRequest(FileSystem& fs, const std::vector<std::string>& arguments) {
  const bool has_file = !arguments.empty() && names_a_file(fs, arguments.front());
  Assignments file = has_file ? read_settings_file(fs, arguments.front()) : Assignments();
  Assignments line = read_arguments(fs, std::span(arguments).subspan(has_file ? 1 : 0));

  // Either way to give the run's length replaces the other.
  if (line.values.contains("train.steps")) file.values.erase("train.epochs");
  if (line.values.contains("train.epochs")) file.values.erase("train.steps");
  // So does either way to give a step's size.
  if (line.values.contains("train.batch_size")) file.values.erase("train.batch_tokens");
  if (const auto tokens = line.values.find("train.batch_tokens");
      tokens != line.values.end() && tokens->second != Value(std::int64_t{0})) {
    file.values.erase("train.batch_size");
  }
  // A resolved file's batch size follows from its tokens and its own length.
  if (const auto tokens = file.values.find("train.batch_tokens");
      tokens != file.values.end() && tokens->second != Value(std::int64_t{0}) &&
      file.values.contains("train.seq_len") && line.values.contains("train.seq_len")) {
    file.values.erase("train.batch_size");
  }
  line.values.merge(file.values);
  for (const auto& [name, value] : line.values) {
    find_setting(name).field.set(given_, value);
    given_names_.insert(name);
  }

  std::vector<std::string>& problems = file.problems;
  problems.insert(problems.end(), line.problems.begin(), line.problems.end());
  if (given_.run.dir.empty()) problems.emplace_back("run.dir is empty; give it a folder");
  if (!given_.run.branch_from.empty() && !given_.model.init_from.empty()) {
    problems.emplace_back("run.branch_from and model.init_from both give the weights; choose one");
  }
  refuse_if_any(problems);
}

Values SettingsRequest::given_values() const {
  Values values;
  for (const std::string& name : given_names_) values[name] = find_setting(name).field.get(given_);
  return values;
}

SettingsRequest SettingsRequest::with(const Values& values) const {
  SettingsRequest request = *this;
  assign(request.given_, values);
  for (const auto& [name, value] : values) request.given_names_.insert(name);
  return request;
}

}  // namespace troupe::training
