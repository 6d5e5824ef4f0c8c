#include "checkpoint/average.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "checkpoint/bundle/reader.h"
#include "checkpoint/bundle/writer.h"
#include "checkpoint/metadata.h"
#include "checkpoint/object_graph.h"
#include "checkpoint/state_graph.h"
#include "core/error.h"
#include "core/printable.h"

namespace troupe::checkpoint {
namespace {

using Bundles = std::deque<BundleReader>;

void check_has_all_of(const BundleReader& bundle, const BundleReader& other) {
  for (const std::string& name : other.names()) {
    if (is_slot_key(name) || name == kObjectGraphKey) continue;
    const Entry& entry = other.entry(name);
    if (!bundle.contains(name) || bundle.entry(name).dtype != entry.dtype ||
        bundle.entry(name).shape != entry.shape) {
      throw InputError(fmt::format("cannot average: {} has '{}' as {} {}, and {} does not",
                                   other.prefix().string(), printable_line(name),
                                   name_of(entry.dtype), troupe::to_string(entry.shape),
                                   bundle.prefix().string()));
    }
  }
}

HostTensor mean_of(const Bundles& bundles, const std::string& name) {
  std::vector<double> sums;
  for (const BundleReader& bundle : bundles) {
    const HostTensor tensor = bundle.read(name);
    const TensorView view = tensor.view();
    sums.resize(static_cast<std::size_t>(view.number_count()));
    std::int64_t index = 0;
    for (double& sum : sums) sum += view.number(index++);
  }
  for (double& sum : sums) sum /= static_cast<double>(bundles.size());
  const Entry& entry = bundles.back().entry(name);
  return HostTensor::rounded(entry.dtype, entry.shape, sums);
}

std::int64_t write_mean(FileSystem& fs, const Bundles& bundles, const Path& prefix) {
  const BundleReader& last = bundles.back();
  BundleWriter writer(fs, prefix);
  std::int64_t averaged = 0;
  for (const std::string& name : last.names()) {
    const bool is_weight = is_floating(last.entry(name).dtype) && !is_slot_key(name);
    writer.add(name, is_weight ? mean_of(bundles, name) : last.read(name));
    averaged += is_weight ? 1 : 0;
  }
  writer.finish();
  return averaged;
}

}  // namespace

std::int64_t average(FileSystem& fs, std::span<const Location> inputs, const Path& folder) {
  if (inputs.empty()) throw InputError("there is nothing to average");
  if (exists(fs, folder) && !(is_directory(fs, folder) && fs.list(folder).empty())) {
    throw InputError(folder.string() + " already exists; name a new folder");
  }
  Bundles bundles;
  for (const Location& input : inputs) bundles.emplace_back(fs, input.prefix);
  for (const BundleReader& bundle : bundles) {
    check_has_all_of(bundle, bundles.back());
    check_has_all_of(bundles.back(), bundle);
  }
  std::optional<Metadata> metadata;
  if (inputs.back().has_metadata) {
    metadata = read_metadata(fs, inputs.back().folder);
    metadata->score.reset();
    check_name_fits_step(folder, metadata->step);
  }

  const Path draft = parent_of(folder) / ("averaging-" + unique_suffix());
  try {
    const std::int64_t averaged = write_mean(fs, bundles, bundle_prefix(draft));
    if (metadata) write_metadata(fs, draft, *metadata);
    rename_patiently(fs, draft, folder, kDefaultPatience);
    fs.sync_directory(parent_of(folder));
    return averaged;
  } catch (const Error&) {
    try_to([&] { remove_tree(fs, draft); });
    throw;
  }
}

}  // namespace troupe::checkpoint
