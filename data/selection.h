// What `data.train` and `data.eval` name, before any of it is tokenized.
#pragma once

#include <string>
#include <vector>

#include "data/dataset.h"

namespace troupe::data {

/// Files that are read as one: a stream of tokens, or a list of examples.
struct Selection {
  std::vector<Path> files;
  bool holds_examples = false;
  bool holds_only_records = false;
  /// In a mixture.
  double weight = 1;
  /// A file of running text whose lines end in CR LF, if there is one.
  Path with_carriage_returns;
};

// These throw InputError for a missing file, and for one of a kind that the model cannot learn
// from.

/// One for each part of a mixture, or else one in all. A folder or a glob leaves out the files
/// of `eval`, under whatever name, unless nothing would be left.
std::vector<Selection> select_train(FileSystem& fs, const DatasetOptions& options,
                                    const std::vector<Selection>& eval);
/// One for each kind of data, and none without `options.eval`.
std::vector<Selection> select_eval(FileSystem& fs, const DatasetOptions& options);

/// Whether a file is in both, under whatever names.
bool overlap(FileSystem& fs, const std::vector<Selection>& first,
             const std::vector<Selection>& second);

/// Runs `work`, and puts the setting's name before a fault of its files.
void blame(std::string_view setting, const std::function<void()>& work);

}  // namespace troupe::data
