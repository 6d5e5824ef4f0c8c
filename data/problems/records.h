// A problem's examples as TFRecord files, under Tensor2Tensor's names.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/file_system.h"
#include "data/dataset.h"
#include "data/problems/problem.h"

namespace troupe::data {

enum class RecordSplit : std::uint8_t { kTrain, kDev, kTest };

constexpr RecordSplit record_split(EvalSplit split) {
  return split == EvalSplit::kDev ? RecordSplit::kDev : RecordSplit::kTest;
}

/// Each file appears whole or not at all. Only one rank of a job may make any.
class ProblemRecords {
 public:
  /// Looks for files in `dir`, and puts those that it makes in `into`, by default the same folder.
  /// Throws InputError for an unknown problem.
  ProblemRecords(FileSystem& fs, std::string problem, Path dir, Path into = {});

  /// The split's files, whoever wrote them; none unless all are there.
  [[nodiscard]] std::vector<Path> find(RecordSplit split) const;

  /// The same, after drawing the examples if they are missing and the problem can. They depend on
  /// nothing but the problem. Throws InputError if a part of other files is in the way.
  std::vector<Path> find_or_draw(RecordSplit split) const;  // NOLINT(modernize-use-nodiscard)

  /// Writes the pairs of the user's `files` as the split. Throws InputError if other files of that
  /// split are in the way.
  void convert(RecordSplit split, const std::vector<Path>& files, const FeatureEncoders& encoders,
               int threads) const;

 private:
  using Producer = std::function<void(const std::function<void(const Pair&)>&)>;

  [[nodiscard]] const ProblemSplit& plan(RecordSplit split) const;
  [[nodiscard]] std::string prefix(RecordSplit split) const;
  [[nodiscard]] std::vector<Path> present(const Path& folder, RecordSplit split) const;
  [[nodiscard]] Producer drawer(RecordSplit split) const;
  void write(RecordSplit split, const Producer& produce) const;

  FileSystem& fs_;
  std::string name_;
  const Problem& problem_;
  Path dir_;
  Path into_;
};

/// Throws InputError if `ProblemRecords::convert` wrote `file` with ids of another meaning.
void check_record_meaning(FileSystem& fs, const Path& file, const FeatureEncoders& encoders);

}  // namespace troupe::data
