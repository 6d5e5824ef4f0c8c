#include "training/data_state.h"

#include <fmt/core.h>

#include <sstream>

#include "core/error.h"

namespace troupe::training {

std::string to_text(const DataState& state) {
  return fmt::format("position {}\ntrain {}\neval {}\nformat {}\n", state.position,
                     state.fingerprint.train, state.fingerprint.eval, state.fingerprint.format);
}

DataState parse_data_state(const std::string& text, const std::string& source) {
  DataState state;
  std::istringstream lines(text);
  std::string label;
  lines >> label >> state.position;
  std::getline((lines >> label).ignore(), state.fingerprint.train);
  std::getline((lines >> label).ignore(), state.fingerprint.eval);
  std::getline((lines >> label).ignore(), state.fingerprint.format);
  if (state.position < 0 || to_text(state) != text) {
    throw DamageError(fmt::format("the data position in {} is malformed", source));
  }
  return state;
}

}  // namespace troupe::training
