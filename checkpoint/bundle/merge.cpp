#include "checkpoint/bundle/merge.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <set>
#include <unordered_map>

#include "checkpoint/bundle/index.h"
#include "checkpoint/bundle/thread_team.h"
#include "core/error.h"
#include "core/printable.h"

namespace troupe::checkpoint {
namespace {

struct Input {
  Path prefix;
  Path identity;
  /// Its entries move on: the lists of slices into the plan, and the others into `stored`.
  BundleIndex index;
  bool is_destination = false;
  EncodedEntries stored;
  /// The tensors of which no earlier input has slices.
  std::vector<std::string> first_to_slice;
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

std::optional<Input> read_input(FileSystem& fs, const Path& prefix, bool allow_missing) {
  if (!exists(fs, index_file(prefix))) {
    if (allow_missing) return std::nullopt;
    throw InputError(fmt::format("cannot merge: {} is missing", index_file(prefix).string()));
  }
  Input input{prefix, identity_of(prefix), read_index(fs, prefix)};
  check_data_files(fs, input);
  return input;
}

[[noreturn]] void refuse_repeat(std::string_view key, const Path& source) {
  // A slice's key holds its tensor's name between two zero bytes.
  const auto name = key.starts_with('\0') ? key.substr(1, key.find('\0', 1) - 1) : key;
  throw InputError(fmt::format("cannot merge: '{}' is in {} and in an earlier input",
                               printable_line(name), source.string()));
}

/// Adds the slices of a tensor of which an earlier input has some too.
void join_slices(Entry& known, const std::string& key, const Entry& entry, const Path& source) {
  if (known.dtype != entry.dtype || known.shape != entry.shape) {
    throw InputError(fmt::format("cannot merge: '{}' is {} {} in {}, but {} {} in an earlier input",
                                 printable_line(key), name_of(entry.dtype),
                                 troupe::to_string(entry.shape), source.string(),
                                 name_of(known.dtype), troupe::to_string(known.shape)));
  }
  std::ranges::copy(entry.slices, std::back_inserter(known.slices));
}

/// A data file of the merged bundle, before it has its new name.
struct Source {
  Path file;
  bool of_destination = false;
};

struct Plan {
  std::vector<Input> inputs;
  /// With only the entries that list slices, which are few however many shards there are.
  BundleIndex index;
  /// The same entries, for the many lookups.
  std::unordered_map<std::string_view, Entry*> sliced;
  std::vector<Source> sources;
};

void add_sources(Plan& plan, const Input& input) {
  for (int shard = 0; shard < input.index.shard_count; ++shard) {
    plan.sources.push_back(
        {data_file(input.prefix, shard, input.index.shard_count), input.is_destination});
  }
}

// An input keeps all its data files, in order, or none if it has no tensors. So a destination that
// is also an input either keeps every name, or gets only names that its old index does not use.
void add_input(Plan& plan, Input given) {
  Input& input = plan.inputs.emplace_back(std::move(given));
  if (input.index.producer != plan.inputs.front().index.producer) {
    throw InputError(fmt::format("cannot merge: {} and {} have different format versions",
                                 plan.inputs.front().prefix.string(), input.prefix.string()));
  }
  auto& entries = input.index.entries;
  if (entries.empty()) return;
  for (auto& [key, entry] : entries) {
    entry.shard += static_cast<int>(plan.sources.size());
    if (entry.slices.empty()) continue;
    if (const auto known = plan.sliced.find(key); known != plan.sliced.end()) {
      join_slices(*known->second, key, entry, input.prefix);
    } else {
      auto& [own_key, own_entry] = *plan.index.entries.emplace(key, entry).first;
      plan.sliced.emplace(own_key, &own_entry);
      input.first_to_slice.push_back(key);
    }
  }
  add_sources(plan, input);
}

Plan plan_merge(FileSystem& fs, std::span<const Path> prefixes, const Path& destination,
                bool allow_missing) {
  // Bounds the indexes that are held beside the merged one.
  constexpr std::size_t kAtOnce = 64;
  const Path target = identity_of(destination);
  Plan plan;
  std::set<Path> seen;
  for (std::size_t first = 0; first < prefixes.size(); first += kAtOnce) {
    std::vector<std::optional<Input>> batch(std::min(kAtOnce, prefixes.size() - first));
    for_each_shard(batch.size(), [&](std::size_t at) {
      batch[at] = read_input(fs, prefixes[first + at], allow_missing);
    });
    const std::size_t known = plan.inputs.size();
    for (std::optional<Input>& input : batch) {
      if (!input) continue;
      if (!seen.insert(input->identity).second) {
        throw InputError(fmt::format("cannot merge: {} is given twice", input->prefix.string()));
      }
      input->is_destination = input->identity == target;
      add_input(plan, std::move(*input));
    }
    for_each_shard(plan.inputs.size() - known, [&](std::size_t at) {
      Input& input = plan.inputs[known + at];
      std::erase_if(input.index.entries,
                    [](const auto& entry) { return !entry.second.slices.empty(); });
      input.stored = EncodedEntries(input.index);
      input.index.entries.clear();
    });
  }
  if (plan.inputs.empty()) throw InputError("cannot merge: none of the inputs exists");
  if (plan.sources.empty()) add_sources(plan, plan.inputs.front());
  plan.index.producer = plan.inputs.front().index.producer;
  plan.index.shard_count = static_cast<int>(plan.sources.size());
  return plan;
}

/// Sorts each tensor's rows apart, as inputs in rank order leave those sorted already.
std::vector<IndexRow> sorted_rows(const Plan& plan, const EncodedEntries& sliced) {
  std::unordered_map<std::string_view, std::vector<IndexRow>> by_tensor;
  const auto add = [&](const EncodedEntries& entries) {
    for (const IndexRow& row : entries.rows()) {
      // A slice's key starts with its tensor's name between two zero bytes.
      const std::size_t end = row.key.find('\0', 1);
      by_tensor[end == std::string_view::npos ? row.key : row.key.substr(0, end + 1)].push_back(
          row);
    }
  };
  add(sliced);
  for (const Input& input : plan.inputs) add(input.stored);

  std::vector<std::pair<std::string_view, std::vector<IndexRow>>> tensors(
      std::move_iterator(by_tensor.begin()), std::move_iterator(by_tensor.end()));
  std::ranges::sort(tensors, {}, [](const auto& tensor) { return tensor.first; });
  std::vector<IndexRow> all;
  for (auto& [name, rows] : tensors) {
    if (!std::ranges::is_sorted(rows, {}, &IndexRow::key))
      std::ranges::sort(rows, {}, &IndexRow::key);
    all.insert(all.end(), rows.begin(), rows.end());
  }
  return all;
}

std::string merged_index(const Plan& plan) {
  const EncodedEntries sliced(plan.index);
  const std::vector<IndexRow> rows = sorted_rows(plan, sliced);
  const auto repeat = std::ranges::adjacent_find(rows, {}, &IndexRow::key);
  if (repeat == rows.end()) return encode_index(plan.index, rows);

  const auto has_it = [&](const Input& input) {
    return std::ranges::count(input.stored.rows(), repeat->key, &IndexRow::key) > 0 ||
           std::ranges::count(input.first_to_slice, repeat->key) > 0;
  };
  refuse_repeat(repeat->key,
                std::find_if(plan.inputs.rbegin(), plan.inputs.rend(), has_it)->prefix);
}

void check_whole(const BundleIndex& index) {
  for (const auto& [name, entry] : index.entries) {
    const Slice whole = whole_slice(entry.shape);
    std::vector<Run> runs;
    for (const Slice& slice : entry.slices) {
      std::ranges::copy(shared_runs(slice, whole, entry.shape), std::back_inserter(runs));
    }
    if (!tiles(std::move(runs), element_count(entry.shape))) {
      throw InputError(fmt::format("cannot merge: the slices of '{}' overlap or leave a gap",
                                   printable_line(name)));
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

void link_data_files(FileSystem& fs, const Plan& plan, const Path& destination,
                     bool names_are_shared, Patience patience) {
  for_each_shard(plan.sources.size(), [&](std::size_t shard) {
    const Source& source = plan.sources[shard];
    if (source.of_destination && names_are_shared) return;
    const Path target = data_file(destination, static_cast<int>(shard), plan.index.shard_count);
    // Through a draft, as the name may be left from an interrupted merge or an empty input.
    const Path draft = target.string() + ".tmp";
    retry(patience, [&] {
      fs.remove(draft);
      link_or_copy(fs, source.file, draft);
      fs.rename(draft, target);
      fs.remove(draft);  // Renaming does nothing if both names are links to one file.
    });
  });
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
  const Plan plan = plan_merge(fs, inputs, destination, options.allow_missing);
  const std::vector<Input>& found = plan.inputs;
  const std::string index = merged_index(plan);
  // The same index is there if an earlier try at this merge stopped just after publishing it.
  if (std::ranges::none_of(found, &Input::is_destination) && exists(fs, index_file(destination)) &&
      read_file(fs, index_file(destination)) != index) {
    throw InputError(fmt::format("cannot merge: {} already exists and would be lost",
                                 index_file(destination).string()));
  }

  if (options.require_whole) check_whole(plan.index);

  if (options.make_folder) make_directories(fs, parent_of(destination));
  const bool names_are_shared =
      std::ranges::any_of(found, [&](const Input& input) { return shares_names(input, plan); });
  link_data_files(fs, plan, destination, names_are_shared, options.patience);
  write_index(fs, destination, index, options.patience);
  if (options.keep_inputs) return;

  retry(options.patience, [&] {
    for (const Input& input : found) {
      if (!shares_names(input, plan)) remove_input(fs, input);
    }
    if (!options.delete_old_dirs) return;
    for (const Input& input : found) remove_if_empty(fs, parent_of(input.prefix));
  });
}

}  // namespace troupe::checkpoint
