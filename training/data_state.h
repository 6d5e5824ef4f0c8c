#pragma once

#include <cstdint>
#include <string>

#include "data/dataset.h"

namespace troupe::training {

/// What a checkpoint remembers of the data.
struct DataState {
  /// The number of rows before the next batch.
  std::int64_t position = 0;
  data::Fingerprint fingerprint;

  bool operator==(const DataState&) const = default;
};

/// Four lines: "position N", "train ...", "eval ..." and "format ...".
std::string to_text(const DataState& state);

/// Throws DamageError that names `source`.
DataState parse_data_state(const std::string& text, const std::string& source);

}  // namespace troupe::training
