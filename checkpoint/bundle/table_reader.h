// Reads the LevelDB table in which a bundle keeps its index. LevelDB's own reader is not used: it
// allocates and reads whatever size a file names for a block.
#pragma once

#include <functional>
#include <string_view>

namespace troupe::checkpoint {

using RowVisitor = std::function<void(std::string_view key, std::string_view value)>;

/// Visits the rows, whose keys rise, in time and memory that are proportional to the table's size.
/// Throws DamageError that says why but names no file, or InputError for a compressed block.
void for_each_row(std::string_view table, const RowVisitor& visit);

}  // namespace troupe::checkpoint
