#include "launcher/console_prompt.h"

#include <fmt/format.h>
#include <histedit.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <clocale>
#include <cstdio>
#include <iterator>
#include <sstream>
#include <utility>

#include "checkpoint/retry.h"
#include "core/error.h"

namespace troupe::launcher {
namespace {

constexpr int kRememberedLines = 1000;

Words split(const std::string& line) {
  const std::unique_ptr<Tokenizer, decltype(&tok_end)> tokenizer(tok_init("\t \r\n"), tok_end);
  int count = 0;
  const char** words = nullptr;
  if (tok_str(tokenizer.get(), line.c_str(), &count, &words) != 0) {
    throw InputError("the line ends inside a quote");
  }
  return {words, words + count};
}

}  // namespace

class Prompt::Editor {
 public:
  Editor(Path history_file, Completer completer)
      : history_file_(std::move(history_file)), completer_(std::move(completer)) {
    HistEvent event{};
    history(history_.get(), &event, H_SETSIZE, kRememberedLines);
    history(history_.get(), &event, H_SETUNIQUE, 1);
    checkpoint::try_to([&] {
      std::istringstream lines(read_file(local_file_system(), history_file_));
      for (std::string line; std::getline(lines, line);) remember(line);
    });
    el_set(line_.get(), EL_CLIENTDATA, this);
    el_set(line_.get(), EL_EDITOR, "emacs");
    el_set(line_.get(), EL_SIGNAL, 1);
    el_set(line_.get(), EL_HIST, history, history_.get());
    el_set(line_.get(), EL_PROMPT, +[](EditLine* /*line*/) { return "troupe> "; });
    el_set(line_.get(), EL_ADDFN, "complete", "Complete a word", &Editor::on_tab);
    el_set(line_.get(), EL_BIND, "^I", "complete", nullptr);
  }

  std::optional<Words> read() {
    int size = 0;
    const char* text = el_gets(line_.get(), &size);
    if (text == nullptr) {
      const bool interrupted = size < 0 && errno == EINTR;
      if (is_terminal_) fmt::print("\n");
      return interrupted && is_terminal_ ? std::optional(Words()) : std::nullopt;
    }
    std::string line = text;
    line.erase(line.find_last_not_of(" \r\n") + 1);
    if (is_terminal_ && !line.empty()) {
      remember(line);
      checkpoint::try_to(
          [&] { local_file_system().open_to_append(history_file_)->append(line + "\n"); });
    }
    return split(line);
  }

 private:
  static EditLine* open_editor() {
    std::setlocale(LC_CTYPE, "");  // No other thread runs yet.
    return el_init("troupe", stdin, stdout, stderr);
  }

  static unsigned char on_tab(EditLine* line, int /*key*/) {
    Editor* editor = nullptr;
    el_get(line, EL_CLIENTDATA, &editor);
    try {
      return editor->complete();
    } catch (const Error&) {
      return CC_ERROR;
    }
  }

  unsigned char complete() {
    const LineInfo* info = el_line(line_.get());
    const std::string typed(info->buffer, info->cursor);
    const std::size_t start = typed.rfind(' ') + 1;
    const std::string stem = typed.substr(start);
    Words matches = completer_(split(typed.substr(0, start)));
    std::erase_if(matches, [&](const std::string& word) { return !word.starts_with(stem); });
    if (matches.empty()) return CC_ERROR;

    std::string shared = matches.front();
    for (const std::string& word : matches) {
      shared.erase(std::ranges::mismatch(shared, word).in1, shared.end());
    }
    if (matches.size() == 1 && !shared.ends_with('=')) shared += ' ';
    if (shared == stem) {
      fmt::print("\n{}\n", fmt::join(matches, "  "));
      return CC_REDISPLAY;
    }
    el_insertstr(line_.get(), shared.substr(stem.size()).c_str());
    return CC_REFRESH;
  }

  void remember(const std::string& line) {
    HistEvent event{};
    history(history_.get(), &event, H_ENTER, line.c_str());
  }

  Path history_file_;
  Completer completer_;
  bool is_terminal_ = isatty(STDIN_FILENO) == 1;
  std::unique_ptr<History, decltype(&history_end)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> line_{open_editor(), el_end};
};

Prompt::Prompt(Path history_file, Completer completer)
    : editor_(std::make_unique<Editor>(std::move(history_file), std::move(completer))) {}

Prompt::~Prompt() = default;

std::optional<Words> Prompt::read() { return editor_->read(); }

}  // namespace troupe::launcher
