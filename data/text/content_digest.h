#pragma once

#include <string>
#include <vector>

#include "core/file_system.h"
#include "data/text/crew.h"

namespace troupe::data {

/// Stands for every stored byte of some files and for their order, but not for their names or
/// times. All ranks use it together, and share the reading. The arguments must outlive it.
class ContentDigest {
 public:
  /// Reads the files, unless a `remember` has left a note in `cache` and none has changed since.
  /// `cache` may be empty.
  ContentDigest(FileSystem& fs, const std::vector<Path>& files, const Crew& crew,
                const Path& cache = {});

  /// Sixteen hexadecimal digits.
  [[nodiscard]] const std::string& hex() const { return hex_; }
  /// Whether the files still have those contents.
  [[nodiscard]] bool still_holds() const;
  /// Spares later launches the reading, if `cache` exists and can be written.
  void remember() const;

 private:
  struct Survey;
  [[nodiscard]] Survey survey() const;
  [[nodiscard]] std::string read_all(const Survey& files) const;
  [[nodiscard]] std::string recall() const;

  FileSystem& fs_;
  const std::vector<Path>& files_;
  const Crew& crew_;
  /// Empty if there is nothing to remember, or nowhere to.
  Path note_;
  std::string stamp_;
  std::string hex_;
};

}  // namespace troupe::data
