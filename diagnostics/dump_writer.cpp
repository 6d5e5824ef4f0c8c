#include "diagnostics/dump_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "core/error.h"
#include "core/foreign_files.h"
#include "core/records.h"

namespace troupe::diagnostics {
namespace {

constexpr std::int64_t kDiskBlock = 4096;
/// Protocol buffers end at 2 GiB.
constexpr std::int64_t kLargestFile = std::numeric_limits<std::int32_t>::max();
constexpr std::size_t kNamesOfLeftOut = 12;
/// What the files in the root can take, with a fault's examples and each device's omissions.
constexpr std::int64_t kRootBytes = 48 << 10;
constexpr std::int64_t kRootBytesPerDevice = 1 << 10;
/// An Event's fields around the values of a tensor, apart from its two names.
constexpr std::int64_t kTensorEventBytes = 512;
constexpr std::string_view kDraftPrefix = ".unfinished-";

using Files = std::vector<std::pair<Path, std::string_view>>;

std::string_view next_record(std::string_view& part) {
  const auto record = take_record(part);
  if (!record) throw DamageError("a rank's part of the dump was damaged on its way");
  return *record;
}

void append_file(std::string& part, const Path& name, std::string_view contents) {
  append_record(part, name.string());
  append_record(part, contents);
}

void note_left_out(const std::string& name, std::int64_t bytes, LeftOut& left_out) {
  if (left_out.first.size() < kNamesOfLeftOut && std::ranges::count(left_out.first, name) == 0) {
    left_out.first.push_back(name);
  }
  ++left_out.count;
  left_out.bytes += bytes;
}

/// A part is each file's name and contents, then an empty name, then what was left out.
struct Part {
  explicit Part(std::string_view bytes) {
    for (Path name = next_record(bytes); !name.empty(); name = next_record(bytes)) {
      if (!stays_inside(name)) {
        throw DamageError(fmt::format("{:?} is no name for a file of a dump", name.native()));
      }
      const bool is_graph = name.filename().string().starts_with(kGraphPrefix);
      (is_graph ? graphs : tensors).emplace_back(name, next_record(bytes));
    }
    left_out = parse_json_text<LeftOut>(next_record(bytes));
  }

  Files graphs;
  Files tensors;
  LeftOut left_out;
};

std::int64_t size_on_disk(std::string_view contents) {
  return round_up(std::ssize(contents), kDiskBlock);
}

/// Every graph, and each device's tensors up to the first that `room` cannot hold.
Files select_files(FileSystem& fs, const Dump& dump, std::int64_t room,
                   DumpFolder::Written& written) {
  DumpNotes& notes = written.notes;
  std::vector<Part> parts(dump.parts.begin(), dump.parts.end());
  notes.bytes = kRootBytes + std::ssize(parts) * kRootBytesPerDevice;
  Files files;
  for (const Part& part : parts) files.insert(files.end(), part.graphs.begin(), part.graphs.end());
  for (const auto& [name, contents] : files) notes.bytes += size_on_disk(contents);
  if (notes.bytes > room) {
    throw Error(
        "the ordered and fault dumps that are kept leave it no room within debug.max_dump_mb; move "
        "some away");
  }

  auto devices_left =
      std::ranges::count_if(parts, [](const Part& part) { return !part.tensors.empty(); });
  for (Part& part : parts) {
    std::int64_t share = part.tensors.empty() ? 0 : (room - notes.bytes) / devices_left--;
    for (const auto& [name, contents] : part.tensors) {
      share -= size_on_disk(contents);
      if (share < 0) {
        note_left_out(Datum::at(fs, written.root, name).tensor_name(), std::ssize(contents),
                      part.left_out);
        continue;
      }
      files.emplace_back(name, contents);
      notes.bytes += size_on_disk(contents);
      ++notes.tensors;
    }
    if (part.left_out.count > 0) notes.left_out.push_back(std::move(part.left_out));
  }
  return files;
}

std::string name_for(std::int64_t step) { return fmt::format("step_{}", step); }

/// Whether `name` is step_N, or that with a number after a dot.
bool is_own_name(std::string_view name, std::int64_t step) {
  const std::size_t dot = std::min(name.find('.'), name.size());
  return name.substr(0, dot) == name_for(step) &&
         name.find_first_not_of(".0123456789", dot) == std::string_view::npos;
}

void write_files(FileSystem& fs, const Path& root, const Files& files, bool durable) {
  std::set<Path> folders{root};
  fs.make_directory(root);
  for (const auto& [name, contents] : files) {
    Path folder = root;
    for (const Path& part : name.parent_path()) {
      folder /= part;
      if (folders.insert(folder).second) fs.make_directory(folder);
    }
    const auto file = fs.create(root / name, {});
    file->write_at(0, std::as_bytes(std::span(contents)));
    if (durable) file->sync();
  }
  if (!durable) return;
  for (const Path& folder : folders) fs.sync_directory(folder);
}

}  // namespace

bool Allowance::take(const std::string& name, std::int64_t bytes, LeftOut& left_out) {
  const std::int64_t file = round_up(bytes + kTensorEventBytes + 2 * std::ssize(name), kDiskBlock);
  if (file <= std::min(bytes_, kLargestFile) && !refused_.contains(name)) {
    bytes_ -= file;
    return true;
  }
  refused_.insert(name);
  note_left_out(name, bytes, left_out);
  return false;
}

std::int64_t room_for_devices(std::int64_t limit, int devices) {
  return std::max<std::int64_t>(0, limit - kRootBytes - devices * kRootBytesPerDevice);
}

std::string pack(Capture capture, std::int64_t start_time, std::int64_t room) {
  Allowance allowance(room);
  std::string part;
  const std::string graph = encode_graph(capture.graph, start_time);
  if (allowance.take("the partition graph", std::ssize(graph), capture.left_out)) {
    const std::string name = fmt::format("{}hash0_{}", kGraphPrefix, start_time);
    append_file(part, Path(device_folder(capture.device)) / name, graph);
  }
  for (CapturedTensor& tensor : capture.tensors) {
    const Datum datum{.device = capture.device,
                      .node = tensor.node,
                      .slot = tensor.slot,
                      .time = start_time + tensor.time};
    const HostTensor values = std::move(tensor.values);  // Freed as the part grows.
    if (allowance.take(datum.tensor_name(), std::ssize(values.bytes), capture.left_out)) {
      append_file(part, datum.relative_path(), encode_tensor(datum, values));
    }
  }
  capture.left_out.device = capture.device;
  append_file(part, {}, to_json_text(capture.left_out));
  return part;
}

DumpFolder::Written DumpFolder::write(const Dump& dump) {
  const std::string name = name_for(dump.notes.step);
  Written written{.root = folder_ / name, .notes = dump.notes};
  // The user may have made room by now.
  const bool is_crowded =
      std::ranges::any_of(entries_, [](const Entry& entry) { return !entry.notes.expendable; });
  if (!surveyed_ || is_crowded) survey();
  Files files = select_files(fs_, dump, room_for(dump.notes), written);
  const std::string metadata = encode_core_metadata(dump.notes.step, dump.start_time);
  const std::string notes = to_json_text(written.notes) + '\n';
  files.emplace_back(
      fmt::format("{}sessionrun{:014}_{}", kCoreMetadataPrefix, dump.notes.step, dump.start_time),
      metadata);
  files.emplace_back(kNotesFileName, notes);

  // After a failure the entries may no longer be those on the disk.
  surveyed_ = false;
  written.removed = make_room(name, written.notes);
  const Path draft = folder_ / (std::string(kDraftPrefix) + unique_suffix());
  try {
    write_files(fs_, draft, files, !dump.notes.expendable);
    fs_.rename(draft, written.root);
  } catch (const IoError&) {
    remove_tree(fs_, draft);  // On a full disk, the next checkpoint needs this space.
    throw;
  }
  if (!dump.notes.expendable) fs_.sync_directory(folder_);
  entries_.push_back({name, written.notes});
  surveyed_ = true;
  return written;
}

void DumpFolder::survey() {
  make_directories(fs_, folder_);
  entries_.clear();
  for (const std::string& name : fs_.list(folder_)) {
    if (name.starts_with(kDraftPrefix)) remove_tree(fs_, folder_ / name);
    if (!is_directory(fs_, folder_ / name)) continue;
    try {
      // A dump that the user has renamed is the user's.
      if (auto notes = read_notes(fs_, folder_ / name)) {
        notes->expendable = notes->expendable && is_own_name(name, notes->step);
        entries_.push_back({name, std::move(*notes)});
      }
    } catch (const IoError&) {
      throw;
    } catch (const Error&) {
      continue;  // It is left alone, like any folder that is not troupe's.
    }
  }
  std::ranges::sort(entries_, {}, [](const Entry& entry) { return entry.notes.step; });
}

std::int64_t DumpFolder::room_for(const DumpNotes& notes) const {
  std::int64_t room = notes.fault || notes.expendable ? limit_ : limit_ - limit_ / 8;
  for (const Entry& entry : entries_) {
    if (!entry.notes.expendable) room -= entry.notes.bytes;
  }
  return room;
}

int DumpFolder::make_room(const std::string& name, const DumpNotes& notes) {
  const auto same = std::ranges::find(entries_, name, &Entry::name);
  if (same != entries_.end() && same->notes.expendable && !same->notes.fault && !notes.fault) {
    remove(name);
    entries_.erase(same);
  } else if (exists(fs_, folder_ / name)) {
    std::string aside;
    for (int number = 1; aside.empty() || exists(fs_, folder_ / aside); ++number) {
      aside = fmt::format("{}.{}", name, number);
    }
    fs_.rename(folder_ / name, folder_ / aside);
    if (same != entries_.end()) same->name = aside;
  }

  std::int64_t bytes = notes.bytes;
  for (const Entry& entry : entries_) bytes += entry.notes.bytes;
  int removed = 0;
  for (auto entry = entries_.begin(); entry != entries_.end() && bytes > limit_;) {
    if (!entry->notes.expendable) {
      ++entry;
      continue;
    }
    remove(entry->name);
    bytes -= entry->notes.bytes;
    entry = entries_.erase(entry);
    ++removed;
  }
  return removed;
}

void DumpFolder::remove(const std::string& name) {
  if (!exists(fs_, folder_ / name)) return;
  const Path doomed = folder_ / (std::string(kDraftPrefix) + unique_suffix());
  fs_.rename(folder_ / name, doomed);
  remove_tree(fs_, doomed);
}

}  // namespace troupe::diagnostics
