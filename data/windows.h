// A token stream cut into examples. Window `w` has the inputs from token `w * seq_len` on, and as
// its targets the tokens one further. Its example id is `w`.
#pragma once

#include <cstdint>
#include <memory>

#include "data/batch_source.h"
#include "data/token_stream.h"

namespace troupe::data {

/// Endless epochs of the whole windows, of which `tokens` must hold at least one.
std::unique_ptr<BatchSource> shuffled_windows(TokenStream tokens, std::int64_t seq_len,
                                              std::uint64_t seed);

/// One pass in order, whose last window may be short.
std::unique_ptr<BatchSource> ordered_windows(TokenStream tokens, std::int64_t seq_len);

}  // namespace troupe::data
