#include "data/cache_folder.h"

#include <chrono>
#include <utility>

#include "core/error.h"
#include "data/staged_file.h"
#include "data/text/digest.h"

namespace troupe::data {
namespace {

/// A path tells little of a run. Its folder is made last and may be renamed, and under other mounts
/// it may seem gone, or be another live run's.
constexpr std::chrono::days kGrace{7};
constexpr const char* kMarks = ".used-by";

bool is_entry(std::string_view name) {
  constexpr std::size_t kKeyDigits = 16;
  if (!name.starts_with("tokens-") && !name.starts_with("examples-")) return false;
  name.remove_prefix(name.find('-') + 1);
  return name.size() == kKeyDigits &&
         name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_old(FileSystem& fs, const Path& path) {
  const std::chrono::nanoseconds changed(fs.status(path).value_or(FileStatus()).changed_ns);
  return changed.count() > 0 &&
         changed + kGrace < std::chrono::system_clock::now().time_since_epoch();
}

Path resolved(const Path& path) {
  std::error_code unreadable;
  return std::filesystem::weakly_canonical(absolute(path) / "", unreadable) / "";
}

/// An entry loses its name first, so that a removal which is cut short leaves only debris.
void remove_entry(FileSystem& fs, const Path& entry) {
  const Path hidden = partial_name(entry);
  fs.rename(entry, hidden);
  remove_tree(fs, hidden);
}

}  // namespace

CacheFolder::CacheFolder(Path dir, const Path& run) : dir_(std::move(dir)), run_(resolved(run)) {}

Path CacheFolder::mark_of(const std::string& entry) const {
  return dir_ / kMarks / (entry + "." + Digest().add(run_.native()).hex());
}

void CacheFolder::use(FileSystem& fs, const std::vector<Path>& files) {
  if (run_.empty()) return;
  for (const Path& file : files) {
    const std::string entry =
        (is_entry(file.filename().native()) ? file : parent_of(file)).filename();
    if (!is_entry(entry) || !used_.insert(entry).second) continue;
    try {
      if (!exists(fs, dir_ / entry)) continue;
      make_directories(fs, dir_ / kMarks);
      replace_file(fs, mark_of(entry), run_.native());
    } catch (const IoError&) {  // NOLINT(bugprone-empty-catch): it may be read-only.
    }
  }
}

bool CacheFolder::is_own() const { return resolved(dir_ / "..") == run_; }

bool CacheFolder::has_lapsed(FileSystem& fs, const Path& mark) const {
  const std::string entry = mark.stem();
  if (mark == mark_of(entry)) return !used_.contains(entry) && (is_own() || is_old(fs, mark));
  return is_old(fs, mark) && !exists(fs, read_file(fs, mark));
}

std::vector<std::string> CacheFolder::prune(FileSystem& fs) const {
  std::vector<std::string> removed;
  try {
    if (run_.empty() || !is_directory(fs, dir_)) return removed;
    std::set<std::string> needed = used_;
    std::set<std::string> given_up;
    std::vector<Path> lapsed;
    for (const Path name :
         exists(fs, dir_ / kMarks) ? fs.list(dir_ / kMarks) : std::vector<std::string>()) {
      if (!is_entry(name.stem().native())) continue;
      const bool is_over = has_lapsed(fs, dir_ / kMarks / name);
      (is_over ? given_up : needed).insert(name.stem());
      if (is_over) lapsed.push_back(dir_ / kMarks / name);
    }
    for (const std::string& name : fs.list(dir_)) {
      if (is_partial_name(name) && is_old(fs, dir_ / name)) {
        remove_tree(fs, dir_ / name);
      } else if (is_entry(name) && !needed.contains(name) &&
                 (given_up.contains(name) || is_own())) {
        remove_entry(fs, dir_ / name);
      } else {
        continue;
      }
      removed.push_back(name);
    }
    // Last, so that the next launch finishes what a kill has cut short.
    for (const Path& mark : lapsed) fs.remove(mark);
  } catch (const IoError&) {  // NOLINT(bugprone-empty-catch): read-only, or another run is pruning.
  }
  return removed;
}

}  // namespace troupe::data
