// Command lines as lists of words, and how to write them so that each word stays text.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::launcher {

using Words = std::vector<std::string>;

inline void append(Words& words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
}

struct Invocation {
  /// The program, looked up in PATH, and its arguments.
  Words words;
  /// Added to this process's own.
  std::map<std::string, std::string> environment;
};

/// Whether `word` has only letters, digits and characters of `others`, and is not empty.
bool is_made_of(std::string_view word, std::string_view others);

/// For any shell. Control characters are spelled out, which takes bash, zsh or ksh.
std::string shell_word(std::string_view word);
std::string shell_line(const Words& words);
std::string shell_line(const Invocation& invocation);

}  // namespace troupe::launcher
