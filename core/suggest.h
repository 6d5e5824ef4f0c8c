#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// The candidate that the fewest edits turn `word` into; the first of them on a tie.
/// Empty if there are no candidates.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

/// "unknown model 'gtp2'; did you mean 'gpt2'? (known: gpt2, llama)", with no guess if none is
/// near.
std::string unknown_name_message(std::string_view kind, std::string_view word,
                                 const std::vector<std::string>& known);

}  // namespace troupe
