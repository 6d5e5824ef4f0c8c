#include "tests/fuzz/harness.h"

#include <stdexcept>

#include "core/error.h"
#include "core/foreign_files.h"

namespace troupe::fuzz {
namespace {

constexpr std::string_view kMark = "\n@@@\n";

}  // namespace

const std::vector<Target>& all_targets() {
  static const std::vector<Target> all = [] {
    std::vector<Target> targets;
    for (const auto group : {checkpoint_targets, data_targets, tokenizer_targets, job_targets}) {
      for (const Target& target : group()) targets.push_back(target);
    }
    return targets;
  }();
  return all;
}

const Target& target_named(std::string_view name) {
  for (const Target& target : all_targets()) {
    if (target.name == name) return target;
  }
  throw InputError("there is no fuzz target called " + std::string(name));
}

std::string refusal_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    require(*error.what() != '\0', "a refusal says why");
    return error.what();
  }
  return "";
}

void require(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(std::string("a promise is broken: ") + promise);
}

std::string joined(const Strings& parts) {
  std::string input;
  for (const std::string& part : parts) input.append(part).append(kMark);
  return input.substr(0, input.size() - kMark.size());
}

Strings parts_of(std::string_view input, std::size_t least) {
  Strings parts;
  for (std::size_t at = 0; at <= input.size(); at += parts.back().size() + kMark.size()) {
    parts.emplace_back(input.substr(at, input.find(kMark, at) - at));
  }
  if (parts.size() < least) parts.resize(least);
  return parts;
}

Sandbox::Sandbox() {
  fs.make_directory(folder);
  fs.before_each([this](const FaultyFileSystem::Operation& operation) {
    const std::string path = operation.path.lexically_normal().native() + '/';
    require(path.starts_with(folder.native() + '/') && path.find('\0') == std::string::npos,
            "no name leads outside its folder");
  });
}

Path Sandbox::add(const Path& name, std::string_view contents) {
  constexpr std::size_t kLongestPath = 512;
  if (name.native().size() > kLongestPath || !stays_inside(name)) throw InputError("a bad name");
  Path file = folder / name;
  make_directories(fs, file.parent_path());
  write_file(fs, file, contents);
  return file;
}

}  // namespace troupe::fuzz
