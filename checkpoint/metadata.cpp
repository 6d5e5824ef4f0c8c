#include "checkpoint/metadata.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "checkpoint/bundle/reader.h"
#include "checkpoint/names.h"
#include "checkpoint/rescore.h"
#include "checkpoint/text_proto.h"
#include "core/checksum.h"
#include "core/error.h"
#include "core/foreign_files.h"
#include "core/printable.h"
#include "core/proto/checkpoint.pb.h"

namespace troupe::checkpoint {
namespace {

constexpr int kFormatVersion = 1;
constexpr std::int64_t kMaxRecordMib = 16;

[[noreturn]] void damaged(const Path& file, std::string_view why) {
  throw DamageError(fmt::format("{} is damaged: {}", printable_line(file.native()), why));
}

std::string read_required(FileSystem& fs, const Path& file, std::int64_t max_mib) {
  // If its folder is gone too, the checkpoint was removed or cannot be reached: no proof of damage.
  if (!exists(fs, file) && exists(fs, parent_of(file))) damaged(file, "it is missing");
  return read_limited(fs, file, max_mib);
}

// A sealed file is text whose last line holds the checksum of the rest, in every format version.
std::string seal_line(std::string_view text) {
  return fmt::format("# crc32c {:08x}\n", crc32c(text));
}

std::string sealed(const google::protobuf::Message& message) {
  const std::string text = to_text(message);
  return text + seal_line(text);
}

void read_sealed(FileSystem& fs, const Path& file, google::protobuf::Message& message) {
  const std::string contents = read_required(fs, file, kMaxRecordMib);
  const std::size_t seal_size = std::min(seal_line("").size(), contents.size());
  const std::string text = contents.substr(0, contents.size() - seal_size);
  if (text + seal_line(text) != contents) damaged(file, "its checksum is wrong");
  if (!parse_text(text, message)) {
    throw InputError(file.string() + " was written by a newer version of troupe");
  }
}

proto::Manifest parse_manifest(FileSystem& fs, const Path& checkpoint) {
  proto::Manifest manifest;
  read_sealed(fs, checkpoint / kManifestFile, manifest);
  if (manifest.format_version() > kFormatVersion) {
    throw InputError(fmt::format(
        "{} has format version {}, and this troupe reads only up to {}; use a newer troupe",
        checkpoint.string(), manifest.format_version(), kFormatVersion));
  }
  std::set<std::string_view> names;
  for (const auto& listed : manifest.files()) {
    if (is_plain_name(listed.name()) && names.insert(listed.name()).second) continue;
    damaged(checkpoint / kManifestFile, "it lists a file outside the checkpoint, or one twice");
  }
  return manifest;
}

Score score_of(const proto::Manifest& manifest) {
  if (!manifest.has_eval_accuracy()) return {manifest.eval_loss(), 0, NAN, NAN, NAN};
  return {manifest.eval_loss(), manifest.eval_tokens(), manifest.eval_accuracy(),
          manifest.eval_accuracy_top5(), manifest.eval_accuracy_per_sequence()};
}

Metadata metadata_of(const proto::Manifest& manifest) {
  Metadata metadata{.step = manifest.step(),
                    .update_count = manifest.update_count(),
                    .data_state = manifest.data_state(),
                    .eval_examples = manifest.eval_examples()};
  if (manifest.has_eval_loss()) metadata.score = score_of(manifest);
  const auto* metric = std::ranges::find(kMetricNames, manifest.metric());
  if (metric == kMetricNames.end()) return metadata;
  metadata.metric = static_cast<Metric>(metric - kMetricNames.begin());
  if (manifest.has_best()) {
    const proto::Manifest::Best& best = manifest.best();
    metadata.best = {best.step(), best.value(), best.evaluations_since()};
  }
  return metadata;
}

void store_evaluations(const Metadata& metadata, proto::Manifest& manifest) {
  manifest.set_eval_examples(metadata.eval_examples);
  manifest.set_metric(std::string(name_of(metadata.metric)));
  if (const auto& score = metadata.score) {
    manifest.set_eval_loss(score->loss);
    manifest.set_eval_tokens(score->tokens);
    manifest.set_eval_accuracy(score->accuracy);
    manifest.set_eval_accuracy_top5(score->accuracy_top5);
    manifest.set_eval_accuracy_per_sequence(score->accuracy_per_sequence);
  }
  if (const auto& best = metadata.best) {
    manifest.mutable_best()->set_step(best->step);
    manifest.mutable_best()->set_value(best->value);
    manifest.mutable_best()->set_evaluations_since(best->evaluations_since);
  }
}

std::string index_name() { return index_file(kBundleName); }

}  // namespace

void write_metadata(FileSystem& fs, const Path& checkpoint, const Metadata& metadata) {
  proto::Manifest manifest;
  manifest.set_format_version(kFormatVersion);
  manifest.set_step(metadata.step);
  manifest.set_update_count(metadata.update_count);
  store_evaluations(metadata, manifest);
  manifest.set_data_state(metadata.data_state);
  const auto list = [&](std::string_view name, std::string_view contents) {
    proto::Manifest::File& file = *manifest.add_files();
    file.set_name(std::string(name));
    file.set_size(std::ssize(contents));
    file.set_crc32c(crc32c(contents));
  };

  // All are written before any is synced, so that one commit of the journal serves them all.
  std::vector<std::unique_ptr<WritableFile>> written;
  const auto write = [&](std::string_view name, std::string_view contents) {
    written.push_back(fs.create(checkpoint / name, {}));
    written.back()->write_at(0, std::as_bytes(std::span(contents)));
  };

  list(index_name(), read_file(fs, checkpoint / index_name()));
  list(kSettingsFile, metadata.settings);
  write(kSettingsFile, metadata.settings);
  for (const auto& [name, contents] : metadata.attachments) {
    list(name, contents);
    write(name, contents);
  }
  write(kDataStateFile, metadata.data_state);
  write(kManifestFile, sealed(manifest));
  for (const auto& file : written) file->sync();
  fs.sync_directory(checkpoint);
}

std::string rescored_manifest(FileSystem& fs, const Path& checkpoint, const Metadata& evaluated) {
  proto::Manifest manifest = parse_manifest(fs, checkpoint);
  store_evaluations(evaluated, manifest);
  return sealed(manifest);
}

Metadata read_metadata(FileSystem& fs, const Path& checkpoint) {
  const proto::Manifest manifest = parse_manifest(fs, checkpoint);
  Metadata metadata = metadata_of(manifest);
  for (const auto& listed : manifest.files()) {
    const Path file = checkpoint / listed.name();
    std::string contents = read_required(fs, file, kMaxIndexMib);
    if (std::ssize(contents) < listed.size()) damaged(file, "it is cut short");
    if (crc32c(contents) != listed.crc32c()) damaged(file, "its checksum is wrong");
    if (listed.name() == kSettingsFile) {
      metadata.settings = std::move(contents);
    } else if (listed.name() != index_name()) {
      metadata.attachments[listed.name()] = std::move(contents);
    }
  }
  const Path data_state = checkpoint / kDataStateFile;
  if (exists(fs, data_state) &&
      read_limited(fs, data_state, kMaxRecordMib) != metadata.data_state) {
    damaged(data_state, "it differs from the manifest's copy");
  }
  batches_to_skip(fs, checkpoint);
  return metadata;
}

Manifest read_manifest(FileSystem& fs, const Path& checkpoint) {
  const proto::Manifest stored = parse_manifest(fs, checkpoint);
  Manifest manifest{metadata_of(stored)};
  for (const auto& file : stored.files()) manifest.files.push_back(file.name());
  return manifest;
}

std::optional<Manifest> read_manifest_if_valid(FileSystem& fs, const Path& checkpoint) {
  try {
    return read_manifest(fs, checkpoint);
  } catch (const IoError&) {
    if (is_directory(fs, checkpoint)) throw;
  } catch (const Error&) {
    return std::nullopt;
  }
  return std::nullopt;
}

std::int64_t verify_checkpoint(FileSystem& fs, const Path& checkpoint, int cores) {
  read_metadata(fs, checkpoint);
  return BundleReader(fs, checkpoint / kBundleName).verify(cores);
}

std::string encode_rewind(const Rewind& rewind) {
  proto::Rewind message;
  message.set_step(rewind.step);
  message.set_skip_batches(rewind.skip_batches);
  return sealed(message);
}

Rewind read_rewind(FileSystem& fs, const Path& file) {
  proto::Rewind message;
  read_sealed(fs, file, message);
  return {message.step(), message.skip_batches()};
}

std::int64_t batches_to_skip(FileSystem& fs, const Path& checkpoint) {
  const Path file = checkpoint / kRewindFile;
  return exists(fs, file) ? read_rewind(fs, file).skip_batches : 0;
}

}  // namespace troupe::checkpoint
