#include "core/suggest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace troupe {
namespace {

int lower(unsigned char letter) { return std::tolower(letter); }

/// Case makes no difference.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t replaced = diagonal + (lower(letter) == lower(to[j - 1]) ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  const auto best = std::ranges::min_element(
      candidates, {}, [&](const std::string& other) { return edit_distance(word, other); });
  return best == candidates.end() ? "" : *best;
}

std::string unknown_name_message(std::string_view kind, std::string_view word,
                                 const std::vector<std::string>& known) {
  const std::string guess = nearest(word, known);
  const bool is_close = edit_distance(word, guess) <= std::max<std::size_t>(2, word.size() / 3) ||
                        guess.starts_with(word) || word.starts_with(guess);
  return fmt::format("unknown {} '{}'{} (known: {})", kind, word,
                     is_close ? fmt::format("; did you mean '{}'?", guess) : "",
                     fmt::join(known, ", "));
}

}  // namespace troupe
