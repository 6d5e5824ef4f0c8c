#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "core/file_system.h"

namespace troupe::data {

enum class Packing : std::uint8_t { kNone, kGzip, kZstandard };

/// By a regular file's first bytes, else by its name.
Packing packing_of(const Path& file, std::string_view start);

/// A file's bytes from first to last, unpacked if need be.
class InputFile {
 public:
  virtual ~InputFile() = default;

  /// Returns the number of bytes read. It may fall short, but is 0 only at the end.
  /// Throws InputError, naming the file, if it is packed and is cut short or damaged.
  virtual std::size_t read(std::span<char> to) = 0;
  /// Passes over `count` bytes, or as many as are left.
  virtual void skip(std::int64_t count);
};

/// A pipe or a terminal is read as its bytes arrive, and is never unpacked.
std::unique_ptr<InputFile> open_input(FileSystem& fs, const Path& file);

}  // namespace troupe::data
