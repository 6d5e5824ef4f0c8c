// What troupe keeps in a dump root beside TensorFlow's files: why the dump was taken, what it left
// out, and what went wrong.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "diagnostics/dump_format.h"

namespace troupe::diagnostics {

inline constexpr const char* kNotesFileName = "troupe.json";

struct OperandFacts {
  /// What it is to the op, such as "x".
  std::string role;
  /// Its name in the dump, such as "blocks/0/mlp_norm:1".
  std::string tensor;
  std::string dtype;
  Shape shape;
  NumberRange range;
};

/// The first op of a step, on one rank or on all, with an output that is not finite.
struct Fault {
  std::int64_t step = 0;
  /// The number of ops before it, which counts alike on all ranks.
  std::int64_t order = 0;
  int rank = 0;
  /// As in "rank 3 on node17".
  std::string rank_name;
  std::string device;
  std::string node;
  std::string op;
  std::string layer;
  /// "forward", "backward" or "optimizer".
  std::string pass;
  /// Whether the op sums over the ranks, so that another rank may have caused it.
  bool is_reduction = false;
  /// -1 for an op that works on the whole batch.
  std::int64_t micro_batch = -1;
  std::vector<OperandFacts> inputs;
  std::vector<OperandFacts> outputs;

  /// The ids of the examples that the op worked on, and of those whose rows it spoiled.
  std::vector<std::int64_t> examples;
  std::vector<std::int64_t> affected_examples;
  /// Other ranks that had one before any reached them, and ranks that only received one.
  std::vector<int> also_on_ranks;
  std::vector<int> received_by_ranks;
};

/// What one device's folder lacks for want of room.
struct LeftOut {
  std::string device;
  std::int64_t count = 0;
  std::int64_t bytes = 0;
  /// The names of the first few.
  std::vector<std::string> first;
};

struct DumpNotes {
  std::int64_t step = 0;
  /// Whether later dumps may push it out.
  bool expendable = false;
  std::int64_t tensors = 0;
  std::int64_t bytes = 0;
  std::vector<LeftOut> left_out;
  std::optional<Fault> fault;
};

/// One clause: the op, where it ran, and whether its inputs were finite.
std::string headline(const Fault& fault);
/// Indented lines, with the operands' ranges, the examples and the other ranks.
std::vector<std::string> details(const Fault& fault);
/// As in "float32 [2, 3]  -1 to 4, 2 NaN".
std::string describe(std::string_view dtype, const Shape& shape, const NumberRange& range);
/// One clause for all devices, or nothing.
std::string describe(const std::vector<LeftOut>& left_out);

/// `T` is Fault, LeftOut or DumpNotes. Parsing throws DamageError.
template <class T>
std::string to_json_text(const T& value);
template <class T>
T parse_json_text(std::string_view text);

/// Nothing for a dump that is not troupe's. Throws DamageError that names the file.
std::optional<DumpNotes> read_notes(FileSystem& fs, const Path& root);

/// TensorFlow's record of the step, which is -1 there unless its user named one.
std::string encode_core_metadata(std::int64_t step, std::int64_t time);
std::int64_t read_core_metadata(FileSystem& fs, const Path& file);

}  // namespace troupe::diagnostics
