// Tokenized examples in one file that is mapped, so that ranks share it and it may be of any size.
// It is a cache: the ids, then an entry for each example, then a trailer.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/shape.h"
#include "data/problems/problem.h"
#include "data/sequences.h"
#include "data/staged_file.h"
#include "data/text/chat_format.h"

namespace troupe::data {

/// Where an example came from.
struct ExamplePlace {
  /// An index in the list of files that were read.
  std::int64_t file = 0;
  /// A line's number, or a record's offset.
  std::int64_t position = 0;
};

class ExampleFile {
 public:
  struct Entry {
    /// The number of ids up to this example's end.
    std::int64_t end = 0;
    /// Of its ids, those that are not targets, and those of them that are padding.
    std::int32_t inputs = 0;
    std::int32_t padding = 0;
  };

  struct Trailer {
    std::int64_t examples = 0;
    std::int64_t ids = 0;
    std::int64_t largest_id = 0;
    ExamplePlace largest_id_at;
    /// The examples that hold the token for unknown text.
    std::int64_t with_unknown = 0;
    ExamplePlace first_unknown_at;
    /// Whether the examples are for a model with an encoder.
    std::uint32_t holds_pairs = 0;
    /// Of the ids and the entries.
    std::uint32_t crc = 0;
  };

  /// Null if the file is missing, or its size or entries do not fit its trailer.
  static std::shared_ptr<const ExampleFile> open(FileSystem& fs, const Path& path);

  [[nodiscard]] const Trailer& trailer() const { return trailer_; }
  /// Checks a file of up to 256 MiB against its checksum, and takes a larger one on trust.
  [[nodiscard]] bool is_intact() const;

  [[nodiscard]] Extent extent(std::int64_t index) const;
  [[nodiscard]] bool has_target(std::int64_t index) const;
  void append(std::int64_t index, Batch& batch) const;

 private:
  [[nodiscard]] std::span<const std::uint32_t> words(std::int64_t index) const;

  std::unique_ptr<MappedFile> mapping_;
  Trailer trailer_;
  std::span<const std::uint32_t> words_;
  std::span<const Entry> entries_;
};

/// The examples in `range`, numbered from 0.
std::unique_ptr<Sequences> examples_of(std::shared_ptr<const ExampleFile> file, Range range);

/// A file takes only one kind of example.
class ExampleWriter {
 public:
  /// `unknown` is the id that stands for text which the tokenizer lacks.
  ExampleWriter(FileSystem& fs, const Path& path, std::optional<std::int32_t> unknown)
      : file_(fs, path), unknown_(unknown) {}

  /// Drops the padding at the end of either side.
  void add(const Pair& pair, ExamplePlace place);
  /// Needs two ids or more. The first is never a target.
  void add(const ChatTokens& text, ExamplePlace place);
  void commit();

 private:
  void add_words(std::int32_t padding, ExamplePlace place);
  void write(std::span<const std::byte> bytes);

  StagedFile file_;
  std::optional<std::int32_t> unknown_;
  ExampleFile::Trailer trailer_;
  std::vector<ExampleFile::Entry> entries_;
  std::vector<std::uint32_t> words_;
};

}  // namespace troupe::data
