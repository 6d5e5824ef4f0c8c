// Fuzz targets: each gives any bytes to one of troupe's readers, in a file system in memory.
// scripts/fuzz runs them under libFuzzer, and the ordinary tests run their seeds.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/faulty_file_system.h"

namespace troupe::fuzz {

using Strings = std::vector<std::string>;

struct Target {
  std::string_view name;
  /// May throw troupe's own errors. Any other exception is a finding.
  void (*read)(std::string_view input);
  /// Inputs that `read` accepts.
  Strings (*seeds)();
};

std::vector<Target> checkpoint_targets();
std::vector<Target> data_targets();
std::vector<Target> tokenizer_targets();
std::vector<Target> job_targets();

const std::vector<Target>& all_targets();
/// Throws InputError for an unknown name.
const Target& target_named(std::string_view name);

/// The message of the troupe::Error that `action` throws, or nothing.
std::string refusal_of(const std::function<void()>& action);

/// Throws what no reader does, unless something that must be true of any input is.
void require(bool holds, const char* promise);

// An input may have several parts, such as files, with a mark between them. Checksums and lengths
// are left to the target to fill in, as the fuzzer would never get past them.

std::string joined(const Strings& parts);
/// With empty ones added, up to `least`.
Strings parts_of(std::string_view input, std::size_t least);

/// A folder of files. It is a finding if a reader reaches for anything outside it.
class Sandbox {
 public:
  Sandbox();

  /// Returns its path. Throws an Error for a name that no file in the folder could have.
  Path add(const Path& name, std::string_view contents);

  const Path folder = "/sandbox";
  FaultyFileSystem fs;
};

}  // namespace troupe::fuzz
