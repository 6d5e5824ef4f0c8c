#pragma once

#include <cstdint>
#include <memory>

#include "data/sequences.h"
#include "data/token_stream.h"

namespace troupe::data {

/// A token stream cut into sequences. Window `w` has the inputs from token `w * seq_len` on, and as
/// its targets the tokens one further. The last may be short.
std::unique_ptr<Sequences> windows(TokenStream tokens, std::int64_t seq_len);

}  // namespace troupe::data
