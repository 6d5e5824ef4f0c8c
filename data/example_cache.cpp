#include "data/example_cache.h"

#include <fmt/format.h>

#include "data/example_readers.h"
#include "data/text/content_digest.h"
#include "data/text/digest.h"
#include "data/text/line_reader.h"

namespace troupe::data {
namespace {

/// Rises with any change to the file's layout or to how examples become ids.
constexpr std::int64_t kVersion = 2;

std::string cache_name(const std::string& contents, const Tokenizer& tokenizer,
                       const std::optional<FeatureEncoders>& encoders) {
  Digest digest;
  digest.add(kVersion).add(contents).add(tokenizer.fingerprint());
  // The chat template and the end token are not in the fingerprint.
  for (const TokenizerFile& file : tokenizer.files()) digest.add(file.contents);
  if (encoders) {
    for (const auto& encoder : {encoders->inputs, encoders->targets}) {
      digest.add(encoder->meaning()).add(encoder->vocab());
    }
  }
  return fmt::format("examples-{}", digest.hex());
}

std::optional<std::int32_t> unknown_id(const Tokenizer& tokenizer,
                                       const std::optional<FeatureEncoders>& encoders) {
  constexpr std::string_view kUnknown = "<unk>";
  const auto id = tokenizer.added_token(kUnknown);
  if (!id || !encoders) return id;
  if (encoders->targets->meaning() != text_encoder(tokenizer)->meaning()) return std::nullopt;
  return encoders->targets->encode(kUnknown).back();
}

}  // namespace

Path cache_examples(FileSystem& fs, const std::vector<Path>& files, const Tokenizer& tokenizer,
                    const std::optional<FeatureEncoders>& encoders, const Path& cache,
                    const Crew& crew) {
  const ContentDigest contents(fs, files, crew, cache);
  // On rank 0, if the file has to be made.
  std::optional<TentativeFolder> folder;
  std::optional<ExampleWriter> writer;
  const auto make = [&]() -> std::string {
    if (crew.rank != 0) return {};
    const Path path = cache / cache_name(contents.hex(), tokenizer, encoders);
    if (const auto old = ExampleFile::open(fs, path); old && old->is_intact()) return path;

    folder.emplace(fs, cache);
    writer.emplace(fs, path, unknown_id(tokenizer, encoders));
    if (crew.log) crew.log(fmt::format("reading the examples of {}", name_of(files)));
    for (std::int64_t index = 0; index < std::ssize(files); ++index) {
      const auto add = [&](const auto& example, std::int64_t position) {
        writer->add(example, {index, position});
      };
      if (encoders) {
        read_pairs(fs, files[index], *encoders, crew.threads, add);
      } else {
        read_answers(fs, files[index], tokenizer, crew.threads, add);
      }
    }
    return path;
  };
  Path path = on_all_ranks(crew, make).front();
  const bool is_new = !on_all_ranks(crew, [&] { return writer ? "new" : ""; }).front().empty();
  if (is_new && !contents.still_holds()) {
    throw InputError("the files changed while they were being tokenized; try again");
  }
  on_all_ranks(crew, [&] {
    if (writer) writer->commit();
    return "";
  });
  contents.remember();
  return path;
}

std::shared_ptr<const ExampleFile> open_examples(FileSystem& fs, const Path& cached,
                                                 const std::vector<Path>& files,
                                                 std::int64_t vocab) {
  auto examples = ExampleFile::open(fs, cached);
  if (!examples) {
    throw InputError(fmt::format(
        "{:?} is missing; data.dir must be one folder that all ranks share", cached.native()));
  }
  const ExampleFile::Trailer& trailer = examples->trailer();
  if (trailer.examples == 0) throw InputError(fmt::format("{} is empty", name_of(files)));
  if (vocab == 0 || trailer.largest_id < vocab) return examples;

  const Path& file = files.at(trailer.largest_id_at.file);
  const bool is_record = content_of(fs, {fs, file}, trailer.holds_pairs != 0) == Content::kRecords;
  const std::string fault =
      fmt::format("it has the id {}, but model.vocab is {}", trailer.largest_id, vocab);
  if (is_record) refuse_record(file, trailer.largest_id_at.position, fault);
  refuse_line(file, trailer.largest_id_at.position, fault);
}

std::string name_of(const std::vector<Path>& files) {
  return fmt::format("{:?}{}", files.front().native(),
                     files.size() == 1 ? "" : fmt::format(" and {} more", files.size() - 1));
}

}  // namespace troupe::data
