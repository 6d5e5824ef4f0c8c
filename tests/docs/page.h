// What the tests need of a page of the manual.
//
// Every code block names its language. One of `sh` is run, and one of `text`, `toml`, `json`, `cpp`
// or `cmake` is a listing. Comments on the lines right above a block say more:
//
//   <!-- given: LINE -->      a line of shell that runs first; see tests/docs/prelude.sh
//   <!-- exits with CODE -->  the block must fail so
//   <!-- not run: REASON -->  for any other block, and any that cannot run here
#pragma once

#include <fmt/core.h>

#include <cctype>
#include <regex>
#include <set>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

namespace troupe::docs {

/// The first group of each match.
inline std::vector<std::string> find_all(const std::string& text, const std::regex& pattern) {
  std::vector<std::string> found;
  for (std::sregex_iterator match(text.begin(), text.end(), pattern), end; match != end; ++match) {
    found.push_back(match->str(1));
  }
  return found;
}

struct Block {
  int line = 0;
  std::string language;
  std::string code;
  std::string given;
  int exit_code = 0;
  std::string reason_not_run;

  [[nodiscard]] bool runs() const { return language == "sh" && reason_not_run.empty(); }

  /// Whether it neither runs nor is a listing, and gives no reason.
  [[nodiscard]] bool escapes() const {
    static const std::set<std::string> listings = {"text", "toml", "json", "cpp", "cmake"};
    static const std::regex command(
        R"((^|\n) *(\$ +)?((\S*/)?troupe [a-z-]+( |\n)|mpirun |srun |python |scripts/\S+( -|\n)))");
    if (runs() || !reason_not_run.empty()) return false;
    return !listings.contains(language) || std::regex_search(code, command);
  }
};

class Page {
 public:
  explicit Page(const std::string& markdown) {
    std::istringstream lines(markdown);
    Block next;
    bool is_in_block = false;
    int number = 0;
    for (std::string line; std::getline(lines, line);) {
      ++number;
      const std::string start = line.substr(std::min(line.find_first_not_of(' '), line.size()));
      if (start.starts_with("```")) {
        is_in_block = !is_in_block;
        next.line = number;
        next.language = start.substr(3);
        if (is_in_block) blocks.push_back(next);
        next = {};
      } else if (is_in_block) {
        blocks.back().code += line + "\n";
        quoted.push_back(line);
      } else if (!read_mark(start, next)) {
        next = {};
        read_prose(line);
      }
    }
  }

  /// The blocks that run, in order, for bash -e.
  [[nodiscard]] std::string script() const {
    std::string text;
    for (const Block& block : blocks) {
      if (!block.runs()) continue;
      text += fmt::format("echo '== the block at line {}'\n{}", block.line, block.given);
      // Bash ignores -e in all that stands to the left of a ||.
      text += block.exit_code == 0
                  ? block.code
                  : fmt::format("set +e\n(set -e\n{})\ncode=$?\nset -e\ntest $code = {}\n",
                                block.code, block.exit_code);
    }
    return text;
  }

  std::vector<Block> blocks;
  /// Each line of a block, and each span between backticks.
  std::vector<std::string> quoted;
  std::vector<std::string> links;
  /// Those that GitHub makes of the headings.
  std::set<std::string> anchors;

 private:
  static bool read_mark(const std::string& line, Block& block) {
    static const std::regex mark(R"(<!-- (given:|exits with|not run:) (\S.*) -->)");
    std::smatch parts;
    if (!std::regex_match(line, parts, mark)) return false;
    if (parts[1] == "given:") block.given += parts.str(2) + "\n";
    if (parts[1] == "exits with") block.exit_code = std::stoi(parts[2]);
    if (parts[1] == "not run:") block.reason_not_run = parts[2];
    return true;
  }

  void read_prose(const std::string& line) {
    static const std::regex span("`([^`]+)`");
    static const std::regex link(R"(\]\(([^)\s]+)\))");
    for (std::string& text : find_all(line, span)) quoted.push_back(std::move(text));
    for (std::string& target : find_all(line, link)) links.push_back(std::move(target));
    if (!line.starts_with('#')) return;
    std::string anchor;
    for (const unsigned char letter : line.substr(line.find(' ') + 1)) {
      if (letter == ' ' || letter == '-') anchor += '-';
      if (std::isalnum(letter) != 0 || letter == '_') anchor += std::tolower(letter);
    }
    anchors.insert(anchor);
  }
};

}  // namespace troupe::docs
