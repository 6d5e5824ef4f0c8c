// One rank's watcher of a step, which turns its ops into a graph, tensors and a first fault.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compute/backend.h"
#include "compute/watch.h"
#include "core/batch.h"
#include "diagnostics/dump_writer.h"

namespace troupe::training {

/// Looks for NaNs and infinities on the device, and brings to the host only what may hold one.
class FiniteCheck {
 public:
  explicit FiniteCheck(compute::Backend& backend) : backend_(backend) {}

  /// `values` must be dense.
  [[nodiscard]] bool holds_for(const compute::Matrix& values);

 private:
  [[nodiscard]] double sum_of(const compute::Matrix& values);

  compute::Backend& backend_;
  compute::DeviceMemory scratch_;
  std::size_t scratch_bytes_ = 0;
};

struct RecorderOptions {
  /// Globs with commas or spaces between them. One that names a folder of nodes takes them all.
  /// They need not start with the rank's folder.
  std::string patterns;
  /// Keeps the operands of the first op with an output that is not finite. Not with `patterns`.
  bool seeks_fault = false;
  /// The most bytes to keep.
  std::int64_t room = 0;
};

/// A node has the path of its layer, under the rank's folder and, in those passes, "gradients/" or
/// "optimizer/". It recurs in each micro-batch. Time counts ops, so it orders the tensors of
/// different ranks too.
class Recorder {
 public:
  Recorder(compute::Backend& backend, const RecorderOptions& options);

  /// Valid for as long as the recorder is.
  [[nodiscard]] compute::Watcher watcher();

  /// Without what only the caller knows: the step, the rank's name, the examples, the other ranks.
  [[nodiscard]] const std::optional<diagnostics::Fault>& fault() const { return fault_; }
  /// Those of the fault's micro-batch whose rows of an output are not finite.
  [[nodiscard]] std::vector<std::int64_t> affected_examples(const Batch& batch) const;
  /// Keeps a batch under "batch/".
  void keep_batch(const Batch& batch);
  void forget_tensors();
  [[nodiscard]] diagnostics::Capture take() { return std::move(capture_); }

 private:
  /// An output of a node, as of one of its runs.
  struct Source {
    std::string node;
    std::int64_t slot = 0;
    std::int64_t time = 0;

    [[nodiscard]] std::string tensor() const { return diagnostics::tensor_name(node, slot); }
  };

  /// This rank's term of a reduction, which the reduction overwrites.
  struct Sent {
    Source source;
    diagnostics::OperandFacts facts;
  };

  /// The rows of one of the fault's operands that are not finite.
  struct BadRows {
    enum class Kind : std::uint8_t { kTargets, kSource, kSequences };

    /// As far as names tell.
    Kind kind = Kind::kTargets;
    std::int64_t row_count = 0;
    std::set<std::int64_t> rows;
  };

  void see(const compute::WatchedOp& op);
  [[nodiscard]] std::string name_node(const compute::WatchedOp& op);
  [[nodiscard]] Source source_of(const compute::Operand& input);
  bool add_node(const std::string& name, std::string_view op, const std::vector<Source>& inputs);
  void keep_if_watched(const Source& source, const compute::Operand& operand);
  void keep(const Source& source, HostTensor values);
  void note_fault(const compute::WatchedOp& op, const std::string& node);
  diagnostics::OperandFacts examine(const Source& source, const compute::Operand& operand);
  void note_bad_rows(const Source& source, const compute::Operand& operand,
                     const HostTensor& values);

  compute::Backend& backend_;
  std::string rank_folder_;
  std::vector<std::string> patterns_;
  bool seeks_fault_;
  FiniteCheck finite_;
  diagnostics::Allowance allowance_;
  diagnostics::Capture capture_;

  std::int64_t time_ = 0;
  std::int64_t micro_batch_ = 0;
  std::set<std::string> nodes_;
  /// How often each name has come up in this micro-batch.
  std::map<std::string, int> uses_;
  /// This micro-batch's first embedding, which is the source's if there is one.
  std::string first_embedding_;
  /// What last wrote at each address.
  std::map<const void*, Source> writers_;
  /// By parameter.
  std::map<std::string, Sent, std::less<>> sent_;

  std::optional<diagnostics::Fault> fault_;
  std::set<std::string> examined_;
  std::vector<BadRows> bad_rows_;
};

}  // namespace troupe::training
