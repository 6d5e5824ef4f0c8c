#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/token_file.h"

namespace troupe::data {

/// Files of one format laid end to end, or a slice of them. Copies share the mappings.
class TokenStream {
 public:
  static constexpr std::int64_t kFingerprintBytes = 256 << 20;

  /// `paths` must not be empty. A `vocab` of 0 takes the format's. Throws InputError for a bad
  /// file.
  TokenStream(FileSystem& fs, const std::vector<Path>& paths, std::int64_t vocab);

  [[nodiscard]] TokenStream slice(Range range) const;

  [[nodiscard]] std::int64_t size() const { return range_.size(); }
  [[nodiscard]] std::int64_t vocab() const { return vocab_; }
  [[nodiscard]] const TokenFormat& format() const { return all_->files.front().format(); }

  /// Copies the tokens from `first` on. Throws InputError for one that the vocabulary lacks.
  void read(std::int64_t first, std::span<std::int32_t> to) const;

  /// The token count and a CRC-32C. The CRC covers every token of a stream of up to `budget` bytes.
  /// Of a longer one it covers that much in 1024 evenly spaced blocks, and each file's length and
  /// two ends: only an edit between the blocks that keeps its file's length goes unseen.
  /// Checks the tokens that it covers as `read` does.
  [[nodiscard]] std::string fingerprint(std::int64_t budget = kFingerprintBytes) const;

 private:
  struct Files {
    std::vector<TokenFile> files;
    /// Where each file starts, and where the last one ends.
    std::vector<std::int64_t> starts{0};
  };

  /// Visits the files that hold `range` of this stream, each with its own part of it.
  void for_each_part(Range range, const std::function<void(const TokenFile&, Range)>& visit) const;

  std::shared_ptr<const Files> all_;
  Range range_;
  std::int64_t vocab_ = 0;
};

}  // namespace troupe::data
