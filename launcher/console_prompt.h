// Reads the console's lines, on a terminal with editing, history and completion.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/file_system.h"

namespace troupe::launcher {

using Words = std::vector<std::string>;

class Prompt {
 public:
  /// Gives all that may follow the words so far.
  using Completer = std::function<Words(const Words& before)>;

  /// The history is kept in `history_file`, where that can be written.
  Prompt(Path history_file, Completer completer);
  ~Prompt();
  Prompt(const Prompt&) = delete;
  Prompt& operator=(const Prompt&) = delete;

  /// The next line, split as a shell would but with nothing expanded. Ctrl-C gives no words, and
  /// the end of the input nothing. Throws InputError for a quote that is left open.
  std::optional<Words> read();

 private:
  class Editor;
  std::unique_ptr<Editor> editor_;
};

}  // namespace troupe::launcher
