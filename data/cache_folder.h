#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/file_system.h"

namespace troupe::data {

/// One run's view of a `data.dir`, which other runs may share. Each run leaves a mark on the
/// entries of tokens and examples that it uses, so that those which none needs can be told apart.
/// A folder that cannot be written is no error, and stays as it is.
class CacheFolder {
 public:
  CacheFolder() = default;
  CacheFolder(Path dir, const Path& run);

  /// Marks the entries that hold `files`, if any do.
  void use(FileSystem& fs, const std::vector<Path>& files);

  /// Drops the marks that are a week old, if their run is gone or is this one, and in the run's own
  /// folder all of its earlier ones. Then removes the entries that have lost their last mark; in
  /// the run's own folder, all that have none. Returns their names.
  std::vector<std::string> prune(FileSystem& fs) const;  // NOLINT(modernize-use-nodiscard)

 private:
  [[nodiscard]] bool is_own() const;
  [[nodiscard]] Path mark_of(const std::string& entry) const;
  [[nodiscard]] bool has_lapsed(FileSystem& fs, const Path& mark) const;

  Path dir_;
  Path run_;
  std::set<std::string> used_;
};

}  // namespace troupe::data
