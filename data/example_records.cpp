#include "data/example_records.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <limits>

#include "core/error.h"
#include "core/proto/example.pb.h"
#include "core/records.h"
#include "data/text/input_file.h"

namespace troupe::data {
namespace {

constexpr std::uint64_t kMaxPayloadBytes = 64 << 20;

Path unpacked_name(const Path& file) {
  return file.extension() == ".gz" ? file.stem() : file.filename();
}

/// Reads until `bytes` has `size` of them. Returns false if the file ends first.
bool fill(InputFile& reader, std::string& bytes, std::size_t size) {
  std::size_t have = bytes.size();
  bytes.resize(size);
  while (have < size) {
    const std::size_t count = reader.read(std::span(bytes).subspan(have));
    if (count == 0) break;
    have += count;
  }
  bytes.resize(have);
  return have == size;
}

void take_feature(const proto::Example& example, std::string_view key, TokenIds& ids) {
  const proto::Example::Int64List* list = nullptr;
  for (const auto& entry : example.features().feature()) {
    if (entry.key() == key && entry.value().has_int64_list()) list = &entry.value().int64_list();
  }
  if (list == nullptr) throw InputError(fmt::format("it has no list of integers named {}", key));
  ids.clear();
  for (const std::int64_t id : list->value()) {
    if (id < 0 || id > std::numeric_limits<std::int32_t>::max()) {
      throw InputError(fmt::format("its {} hold {}, which is no token's id", key, id));
    }
    ids.push_back(static_cast<std::int32_t>(id));
  }
}

/// Replaces `record` with the next one, and returns its payload; nothing at the end.
std::optional<std::string_view> next_payload(InputFile& reader, std::string& record) {
  record.clear();
  if (!fill(reader, record, kRecordHeaderBytes)) {
    if (record.empty()) return std::nullopt;
    throw InputError("it is cut short");
  }
  const auto length = payload_length(record);
  if (!length) throw InputError("it is damaged: its length fails its checksum");
  if (*length > kMaxPayloadBytes) throw InputError("it is over the limit of 64 MiB");
  if (!fill(reader, record, kRecordHeaderBytes + *length + kRecordFooterBytes)) {
    throw InputError("it is cut short");
  }
  std::string_view rest = record;
  const auto payload = take_record(rest);
  if (!payload) throw InputError("it is damaged: its contents fail their checksum");
  return payload;
}

}  // namespace

std::string to_record(const Pair& pair) {
  proto::Example example;
  for (const auto& [key, ids] : {std::pair{"inputs", &pair.inputs}, {"targets", &pair.targets}}) {
    auto* entry = example.mutable_features()->add_feature();
    entry->set_key(key);
    entry->mutable_value()->mutable_int64_list()->mutable_value()->Add(ids->begin(), ids->end());
  }
  std::string record;
  append_record(record, example.SerializeAsString());
  return record;
}

bool has_shard_name(const Path& file) {
  std::string name = unpacked_name(file);
  std::ranges::replace_if(name, [](unsigned char letter) { return std::isdigit(letter); }, '0');
  return name.ends_with("-00000-of-00000");
}

bool holds_records(FileSystem& fs, const FileHead& file) {
  const std::string extension = file.extension();
  if (extension == ".tfrecord" || extension == ".tfrecords") return true;
  std::string header;
  if (file.packing == Packing::kNone) {
    header = file.start.substr(0, kRecordHeaderBytes);
  } else {
    fill(*open_input(fs, file.path), header, kRecordHeaderBytes);
  }
  return header.size() == kRecordHeaderBytes && payload_length(header);
}

void read_records(FileSystem& fs, const Path& file, const PairSink& sink) {
  const std::unique_ptr<InputFile> reader = open_input(fs, file);
  std::string record;
  proto::Example example;
  Pair pair;
  for (std::int64_t offset = 0;; offset += std::ssize(record)) {
    try {
      const auto payload = next_payload(*reader, record);
      if (!payload) return;
      if (!example.ParseFromArray(payload->data(), static_cast<int>(payload->size()))) {
        throw InputError("it is not an Example");
      }
      take_feature(example, "inputs", pair.inputs);
      take_feature(example, "targets", pair.targets);
    } catch (const InputError& error) {
      refuse_record(file, offset, error.what());
    }
    sink(pair, offset);
  }
}

void refuse_record(const Path& file, std::int64_t offset, std::string_view fault) {
  throw InputError(fmt::format("{:?}, record at offset {}: {}", file.native(), offset, fault));
}

}  // namespace troupe::data
