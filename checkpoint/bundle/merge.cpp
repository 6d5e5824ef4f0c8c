#include "checkpoint/bundle/merge.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "checkpoint/bundle/index.h"
#include "core/error.h"

namespace troupe::checkpoint {
namespace {

struct Input {
  Path prefix;
  BundleIndex index;
  bool is_destination = false;
};

/// One spelling for all the ways to name a prefix.
Path identity_of(const Path& prefix) {
  return std::filesystem::weakly_canonical(std::filesystem::absolute(parent_of(prefix))) /
         prefix.filename();
}

void check_data_files(FileSystem& fs, const Input& input) {
  std::map<int, std::int64_t> needed;
  for (const auto& [key, entry] : input.index.entries) {
    needed[entry.shard] = std::max(needed[entry.shard], entry.offset + entry.size);
  }
  for (int shard = 0; shard < input.index.shard_count; ++shard) {
    const Path file = data_file(input.prefix, shard, input.index.shard_count);
    const auto status = fs.status(file);
    if (!status || status->size < needed[shard]) {
      throw DamageError(fmt::format("{} is {}", file.string(), status ? "cut short" : "missing"));
    }
  }
}

std::vector<Input> read_inputs(FileSystem& fs, std::span<const Path> prefixes,
                               const Path& destination, bool allow_missing) {
  std::vector<Input> inputs;
  std::set<Path> seen;
  for (const Path& prefix : prefixes) {
    if (!exists(fs, index_file(prefix))) {
      if (allow_missing) continue;
      throw InputError(fmt::format("cannot merge: {} is missing", index_file(prefix).string()));
    }
    const Path identity = identity_of(prefix);
    if (!seen.insert(identity).second) {
      throw InputError(fmt::format("cannot merge: {} is given twice", prefix.string()));
    }
    inputs.push_back({prefix, read_index(fs, prefix), identity == identity_of(destination)});
    check_data_files(fs, inputs.back());
    if (inputs.back().index.producer != inputs.front().index.producer) {
      throw InputError(fmt::format("cannot merge: {} and {} have different format versions",
                                   inputs.front().prefix.string(), prefix.string()));
    }
  }
  if (inputs.empty()) throw InputError("cannot merge: none of the inputs exists");
  return inputs;
}

void join_entry(BundleIndex& merged, const std::string& key, const Entry& entry,
                const Path& source) {
  const auto [found, is_new] = merged.entries.try_emplace(key, entry);
  if (is_new) return;
  Entry& known = found->second;
  if (known.slices.empty() || entry.slices.empty()) {
    // A slice's key holds its tensor's name between two zero bytes.
    const std::string name = key.starts_with('\0') ? key.substr(1, key.find('\0', 1) - 1) : key;
    throw InputError(
        fmt::format("cannot merge: '{}' is in {} and in an earlier input", name, source.string()));
  }
  if (known.dtype != entry.dtype || known.shape != entry.shape) {
    throw InputError(fmt::format("cannot merge: '{}' is {} {} in {}, but {} {} in an earlier input",
                                 key, name_of(entry.dtype), troupe::to_string(entry.shape),
                                 source.string(), name_of(known.dtype),
                                 troupe::to_string(known.shape)));
  }
  known.slices.insert(known.slices.end(), entry.slices.begin(), entry.slices.end());
}

/// A data file of the merged bundle, before it has its new name.
struct Source {
  Path file;
  bool of_destination = false;
};

struct Plan {
  BundleIndex index;
  std::vector<Source> sources;
};

// An input keeps all its data files, in order, or none if it has no tensors. So a destination that
// is also an input either keeps every name, or gets only names that its old index does not use.
Plan plan_merge(const std::vector<Input>& inputs) {
  const bool all_empty =
      std::ranges::all_of(inputs, [](const Input& input) { return input.index.entries.empty(); });
  Plan plan{{.producer = inputs.front().index.producer}};
  for (const Input& input : inputs) {
    if (input.index.entries.empty() && !(all_empty && plan.sources.empty())) continue;
    for (auto [key, entry] : input.index.entries) {
      entry.shard += static_cast<int>(plan.sources.size());
      join_entry(plan.index, key, entry, input.prefix);
    }
    for (int shard = 0; shard < input.index.shard_count; ++shard) {
      plan.sources.push_back(
          {data_file(input.prefix, shard, input.index.shard_count), input.is_destination});
    }
  }
  plan.index.shard_count = static_cast<int>(plan.sources.size());
  return plan;
}

void check_whole(const BundleIndex& index) {
  for (const auto& [name, entry] : index.entries) {
    std::vector<Run> runs;
    for (const Slice& slice : entry.slices) {
      std::ranges::copy(shared_runs(slice, whole_slice(entry.shape), entry.shape),
                        std::back_inserter(runs));
    }
    if (!entry.slices.empty() && !tiles(std::move(runs), element_count(entry.shape))) {
      throw InputError(
          fmt::format("cannot merge: the slices of '{}' overlap or leave a gap", name));
    }
  }
}

void link_or_copy(FileSystem& fs, const Path& from, const Path& to) {
  try {
    fs.link(from, to);
  } catch (const IoError& error) {
    const auto is = [&](std::errc code) { return error.code() == code; };
    if (!is(std::errc::cross_device_link) && !is(std::errc::operation_not_permitted) &&
        !is(std::errc::operation_not_supported) && !is(std::errc::function_not_supported)) {
      throw;
    }
    const auto original = fs.map(from);
    const auto copy = fs.create(to, {});
    copy->write_at(0, original->bytes());
    copy->sync();
  }
}

/// Whether the two bundles use the same names for their data files.
bool shares_names(const Input& input, const Plan& plan) {
  return input.is_destination && input.index.shard_count == plan.index.shard_count;
}

void publish(FileSystem& fs, const Plan& plan, const Path& destination, bool names_are_shared,
             Patience patience) {
  for (int shard = 0; shard < plan.index.shard_count; ++shard) {
    const Source& source = plan.sources[static_cast<std::size_t>(shard)];
    if (source.of_destination && names_are_shared) continue;
    const Path target = data_file(destination, shard, plan.index.shard_count);
    // Through a draft, as the name may be left from an interrupted merge or an empty input.
    const Path draft = target.string() + ".tmp";
    retry(patience, [&] {
      fs.remove(draft);
      link_or_copy(fs, source.file, draft);
      fs.rename(draft, target);
      fs.remove(draft);  // Renaming does nothing if both names are links to one file.
    });
  }
  write_index(fs, destination, encode_index(plan.index), patience);
}

void remove_input(FileSystem& fs, const Input& input) {
  if (!input.is_destination) fs.remove(index_file(input.prefix));
  for (int shard = 0; shard < input.index.shard_count; ++shard) {
    fs.remove(data_file(input.prefix, shard, input.index.shard_count));
  }
}

void remove_if_empty(FileSystem& fs, const Path& directory) {
  const auto status = fs.status(directory);
  const Path name = directory.filename();
  if (status && !status->is_link && name != "." && name != ".." && fs.list(directory).empty()) {
    fs.remove(directory);
  }
}

}  // namespace

void merge_bundles(FileSystem& fs, std::span<const Path> inputs, const Path& destination,
                   const MergeOptions& options) {
  if (!destination.has_filename()) {
    throw InputError(fmt::format("cannot merge into '{0}': give a prefix, such as {0}ckpt",
                                 destination.string()));
  }
  const std::vector<Input> found = read_inputs(fs, inputs, destination, options.allow_missing);
  const Plan plan = plan_merge(found);
  // The same index is there if an earlier try at this merge stopped just after publishing it.
  if (std::ranges::none_of(found, &Input::is_destination) && exists(fs, index_file(destination)) &&
      read_file(fs, index_file(destination)) != encode_index(plan.index)) {
    throw InputError(fmt::format("cannot merge: {} already exists and would be lost",
                                 index_file(destination).string()));
  }

  if (options.require_whole) check_whole(plan.index);

  if (options.make_folder) make_directories(fs, parent_of(destination));
  const bool names_are_shared =
      std::ranges::any_of(found, [&](const Input& input) { return shares_names(input, plan); });
  publish(fs, plan, destination, names_are_shared, options.patience);

  retry(options.patience, [&] {
    for (const Input& input : found) {
      if (!shares_names(input, plan)) remove_input(fs, input);
    }
    if (!options.delete_old_dirs) return;
    for (const Input& input : found) remove_if_empty(fs, parent_of(input.prefix));
  });
}

}  // namespace troupe::checkpoint
