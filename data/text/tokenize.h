// Tokenizing any amount of text in bounded memory. A document is a text file, or the `text` of a
// JSON line.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "data/text/crew.h"
#include "data/text/shard_folder.h"
#include "data/text/tokenizer.h"

namespace troupe::data {

struct TokenizeOptions {
  /// See EncodeOptions.
  bool plain = false;
  /// The share of the tokens, from their end, that is held out.
  double eval_fraction = 0;
  /// About how much text makes a shard, which is also what a rank takes on, and a kill loses, at a
  /// time. 0 takes a thousandth of the whole, from 16 MiB to 1 GiB.
  std::int64_t shard_bytes = 0;
  /// Where to note the files' digest, so that later calls need not read them. May be empty.
  Path cache;
};

/// Writes each document's ids, framed and followed by an end-of-text token, as token shards. With
/// `bytes`, a newline follows the text of a JSON line and nothing follows a file.
///
/// The folder is `folder_for(key)`, where the key stands for the files' contents, the tokenizer and
/// the options. What was done there before for the same key is kept. The shards are the same for
/// any crew. All ranks call it together, and return or throw alike.
///
/// Throws InputError for a bad file, and for a folder that holds other shards.
FinishedShards write_shards(FileSystem& fs, const std::vector<Path>& files,
                            const Tokenizer& tokenizer,
                            const std::function<Path(const std::string& key)>& folder_for,
                            const TokenizeOptions& options, const Crew& crew);

/// Gives `write` a line for each document: its ids, framed, in decimal with spaces between them.
void write_ids(FileSystem& fs, const std::vector<Path>& files, const Tokenizer& tokenizer,
               bool plain, int threads, const std::function<void(std::string_view)>& write);

}  // namespace troupe::data
