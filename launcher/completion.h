// Shell completion. The scripts in packaging/completion/ only pass the line on to
// `troupe --complete WORD...`, so what is offered always follows the parser and the settings.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "launcher/command_line.h"

namespace troupe::launcher {

/// What the program or one of its commands accepts.
struct Syntax {
  struct Argument {
    std::string name;
    std::string help;
    bool takes_value = false;
    bool repeats = false;
  };

  std::string name;
  std::string footer;
  std::vector<Argument> options;
  std::vector<Argument> positionals;
  std::vector<Syntax> subcommands;
};

/// The syntax that `declare` gives the program. Nothing is parsed or run.
Syntax syntax_of(const std::function<void(Command&)>& declare);

/// Whole words that may replace the last of `words`, which are the arguments up to the cursor.
/// There are none where a file or free text belongs; the shell then offers files.
std::vector<std::string> complete(const Syntax& program, std::span<const std::string> words);

}  // namespace troupe::launcher
