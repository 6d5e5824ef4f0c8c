#include "checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <set>
#include <utility>

#include "checkpoint/bundle/data_stream.h"
#include "core/foreign_files.h"
#include "core/json.h"

namespace troupe::checkpoint {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are copied as they are");

using Json = nlohmann::json;

/// A file starts with the size of its header.
constexpr std::int64_t kSizeBytes = sizeof(std::uint64_t);

struct TypeName {
  std::string_view name;
  DType dtype;
};

constexpr auto kTypeNames = std::to_array<TypeName>({{"F32", DType::kFloat32},
                                                     {"BF16", DType::kBfloat16},
                                                     {"F16", DType::kFloat16},
                                                     {"F64", DType::kFloat64},
                                                     {"F8_E4M3", DType::kFloat8E4m3fn},
                                                     {"F8_E5M2", DType::kFloat8E5m2},
                                                     {"C64", DType::kComplex64},
                                                     {"BOOL", DType::kBool},
                                                     {"U8", DType::kUint8},
                                                     {"I8", DType::kInt8},
                                                     {"U16", DType::kUint16},
                                                     {"I16", DType::kInt16},
                                                     {"U32", DType::kUint32},
                                                     {"I32", DType::kInt32},
                                                     {"U64", DType::kUint64},
                                                     {"I64", DType::kInt64}});

[[noreturn]] void refuse(const Path& file, std::string_view fault) {
  throw InputError(fmt::format("{:?} {}", file.string(), fault));
}

[[noreturn]] void refuse_cut(const Path& file, std::int64_t size, std::uint64_t needed) {
  refuse(file, fmt::format("is cut short: it has {} bytes and needs {}; download it again", size,
                           needed));
}

std::string read_text(const ReadableFile& file, std::int64_t offset, std::size_t size) {
  std::string text(size, '\0');
  text.resize(file.read_at(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

std::string read_header(const Path& path, const ReadableFile& file) {
  const std::string start = read_text(file, 0, 64);
  if (start.starts_with("version https://git-lfs")) {
    refuse(path, "is a Git LFS pointer, not the weights; fetch them with `git lfs pull`");
  }
  if (std::ssize(start) <= kSizeBytes) refuse_cut(path, file.size(), kSizeBytes + 2);
  if (start[kSizeBytes] != '{') refuse(path, "is not a safetensors file");
  std::uint64_t size = 0;
  start.copy(reinterpret_cast<char*>(&size), sizeof size);
  if (size > kMaxSafetensorsHeaderMib << 20) {
    refuse(path, fmt::format("has a header over the limit of {} MiB", kMaxSafetensorsHeaderMib));
  }
  std::string header = read_text(file, kSizeBytes, size);
  if (header.size() < size) refuse_cut(path, file.size(), kSizeBytes + size);
  return header;
}

/// Nothing unless the field is a list of whole numbers that leave room to compute with.
std::optional<Shape> sizes_in(const Json& entry, const char* field) {
  constexpr std::uint64_t kLargest = std::uint64_t{1} << 56U;
  if (!entry.contains(field) || !entry.at(field).is_array()) return std::nullopt;
  Shape sizes;
  for (const Json& size : entry.at(field)) {
    if (!size.is_number_unsigned() || size.get<std::uint64_t>() > kLargest) return std::nullopt;
    sizes.push_back(size.get<std::int64_t>());
  }
  return sizes;
}

/// With an offset that counts from the start of the data.
StoredTensor parse_entry(const Path& path, const std::string& name, const Json& entry) {
  const auto shape = sizes_in(entry, "shape");
  const auto offsets = sizes_in(entry, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 || !entry.contains("dtype") ||
      !entry.at("dtype").is_string()) {
    refuse(path, fmt::format("lacks a valid dtype, shape or data_offsets for {:?}", name));
  }
  const auto type_name = entry.at("dtype").get<std::string>();
  const auto* type = std::ranges::find(kTypeNames, type_name, &TypeName::name);
  if (type == kTypeNames.end()) {
    refuse(path, fmt::format("stores {:?} in the unknown type {:?}", name, type_name));
  }
  auto bytes = static_cast<std::int64_t>(size_of(type->dtype));
  bool overflows = false;
  for (const std::int64_t size : *shape) overflows |= __builtin_mul_overflow(bytes, size, &bytes);
  if (overflows || bytes < 0 || bytes != offsets->back() - offsets->front()) {
    refuse(path, fmt::format("has {} bytes for {:?}, which do not make {} {}",
                             offsets->back() - offsets->front(), name, type_name,
                             troupe::to_string(*shape)));
  }
  return {{name, type->dtype, *shape}, path, nullptr, offsets->front()};
}

std::vector<StoredTensor> open_file(FileSystem& fs, const Path& path) {
  const auto status = fs.status(path);
  if (!status) refuse(path, "is missing; download it");
  if (status->kind != FileKind::kFile) {
    refuse(path, status->is_link ? "is a link that leads to no file; download it again, or copy "
                                   "the model's folder with `cp -rL`"
                                 : "is not a file");
  }
  const std::shared_ptr<const ReadableFile> file = fs.open(path, Access::kBuffered);
  const std::string text = read_header(path, *file);
  const Json header = parse_json_object(text, fmt::format("the header of {:?}", path.string()));
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") tensors.push_back(parse_entry(path, name, entry));
  }

  std::ranges::sort(tensors, {},
                    [](const StoredTensor& t) { return std::pair(t.offset, t.bytes()); });
  const std::int64_t data_start = kSizeBytes + std::ssize(text);
  std::int64_t end = data_start;
  for (StoredTensor& tensor : tensors) {
    tensor.file = file;
    tensor.offset += data_start;
    if (tensor.offset != end) {
      refuse(path, fmt::format("has {} before {:?}", tensor.offset > end ? "a gap" : "an overlap",
                               tensor.name));
    }
    end += tensor.bytes();
  }
  if (file->size() < end) refuse_cut(path, file->size(), end);
  if (file->size() > end) {
    refuse(path, fmt::format("has {} bytes after its last tensor", file->size() - end));
  }
  return tensors;
}

/// The name of each tensor's file.
std::map<std::string, std::string> read_index(FileSystem& fs, const Path& path) {
  const Json index = read_json_object(fs, path, kMaxSafetensorsHeaderMib);
  if (!index.contains("weight_map") || !index.at("weight_map").is_object()) {
    refuse(path, "has no weight_map");
  }
  std::map<std::string, std::string> places;
  for (const auto& [name, place] : index.at("weight_map").items()) {
    const std::string file = place.is_string() ? place.get<std::string>() : "";
    if (!is_plain_name(file)) {
      refuse(path, fmt::format("puts {:?} in {:?}, which is not the name of a file in its folder",
                               name, file));
    }
    places[name] = file;
  }
  return places;
}

StoredTensors open_indexed(FileSystem& fs, const Path& folder) {
  const Path index = folder / kSafetensorsIndex;
  const std::map<std::string, std::string> places = read_index(fs, index);
  std::set<std::string> files;
  for (const auto& [name, file] : places) files.insert(file);
  if (std::ssize(files) > kMaxSafetensorsFiles) {
    refuse(index, fmt::format("names over the limit of {} files", kMaxSafetensorsFiles));
  }
  StoredTensors tensors;
  for (const std::string& file : files) {
    for (const StoredTensor& tensor : open_file(fs, folder / file)) {
      const auto place = places.find(tensor.name);
      if (place == places.end() || place->second != file) {
        refuse(tensor.path,
               fmt::format("holds {:?}, but {} does not say so", tensor.name, kSafetensorsIndex));
      }
      tensors[tensor.name] = tensor;
    }
  }
  for (const auto& [name, file] : places) {
    if (tensors.contains(name)) continue;
    refuse(folder / file, fmt::format("lacks {:?}, which {} puts there", name, kSafetensorsIndex));
  }
  return tensors;
}

std::string make_header(std::span<const TensorSpec> tensors) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  std::int64_t end = 0;
  for (const TensorSpec& tensor : tensors) {
    const std::int64_t begin = std::exchange(end, end + tensor.bytes());
    header[tensor.name] = {
        {"dtype", std::ranges::find(kTypeNames, tensor.dtype, &TypeName::dtype)->name},
        {"shape", tensor.shape},
        {"data_offsets", Shape{begin, end}}};
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), kSizeBytes), ' ');  // Aligns the data.
  const std::uint64_t size = text.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + text;
}

/// Which tensors go into each file.
std::vector<Range> cut_into_files(std::span<const TensorSpec> tensors, std::int64_t file_bytes) {
  std::vector<Range> files(1);
  std::int64_t filled = 0;
  for (const TensorSpec& tensor : tensors) {
    if (filled > 0 && filled + tensor.bytes() > file_bytes) {
      files.push_back({files.back().end, files.back().end});
      filled = 0;
    }
    filled += tensor.bytes();
    ++files.back().end;
  }
  return files;
}

}  // namespace

void StoredTensor::read(std::int64_t first, std::span<std::byte> to) const {
  if (file->read_at(offset + first * static_cast<std::int64_t>(size_of(dtype)), to) < to.size()) {
    refuse(path, "was cut short while it was being read");
  }
}

StoredTensors open_safetensors(FileSystem& fs, const Path& folder) {
  if (!exists(fs, folder / kSafetensorsFile) && exists(fs, folder / kSafetensorsIndex)) {
    return open_indexed(fs, folder);
  }
  StoredTensors tensors;
  for (const StoredTensor& tensor : open_file(fs, folder / kSafetensorsFile)) {
    tensors[tensor.name] = tensor;
  }
  return tensors;
}

std::int64_t write_safetensors(FileSystem& fs, const Path& folder,
                               std::span<const TensorSpec> tensors, std::int64_t file_bytes,
                               const std::function<void(std::size_t, const TensorSink&)>& produce) {
  const std::vector<Range> files = cut_into_files(tensors, file_bytes);
  if (std::ssize(files) > kMaxSafetensorsFiles) {
    throw InputError(fmt::format("that would take {} files, and the limit is {}; make them larger",
                                 files.size(), kMaxSafetensorsFiles));
  }
  CopyBuffer buffer(4 * CopyBuffer::kChunkBytes);
  Json index;
  std::int64_t total = 0;
  for (std::size_t number = 0; number < files.size(); ++number) {
    const std::string name = files.size() == 1 ? std::string(kSafetensorsFile)
                                               : fmt::format("model-{:05}-of-{:05}.safetensors",
                                                             number + 1, files.size());
    DataStream file(buffer,
                    {[&] { return fs.create(folder / name, {.access = Access::kDirect}); }});
    const TensorSink sink = [&](std::span<const std::byte> bytes) {
      file.append(std::ssize(bytes), [&](std::span<std::byte> to, std::int64_t offset) {
        std::memcpy(to.data(), &bytes[offset], to.size());
      });
    };
    const Range range = files[number];
    const std::string header = make_header(tensors.subspan(range.begin, range.size()));
    sink(std::as_bytes(std::span(header)));
    for (std::int64_t i = range.begin; i < range.end; ++i) {
      const std::int64_t end = file.size() + tensors[i].bytes();
      produce(i, sink);
      if (file.size() != end) throw Error("got the wrong number of bytes for " + tensors[i].name);
      index["weight_map"][tensors[i].name] = name;
      total += tensors[i].bytes();
    }
    file.finish();
  }
  index["metadata"]["total_size"] = total;
  if (files.size() > 1) write_file(fs, folder / kSafetensorsIndex, index.dump(2) + "\n");
  return std::ssize(files);
}

}  // namespace troupe::checkpoint
