#include "checkpoint/bundle/table_reader.h"

#include <cstdint>
#include <cstring>
#include <string>

#include "checkpoint/bundle/cursor.h"
#include "core/checksum.h"
#include "core/error.h"

namespace troupe::checkpoint {
namespace {

constexpr std::size_t kFooterBytes = 48;
constexpr std::string_view kMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
constexpr std::size_t kWordBytes = sizeof(std::uint32_t);
/// After each block: how it is compressed, and the checksum of both.
constexpr std::size_t kTrailerBytes = 1 + kWordBytes;
/// A key stores only what it adds to the one before, but writers store every 16th whole.
constexpr std::size_t kMostKeyBytesPerByte = 32;

void require(bool holds, const char* fault) {
  if (!holds) throw DamageError(fault);
}

std::uint32_t last_word(std::string_view bytes) {
  std::uint32_t word = 0;
  std::memcpy(&word, &bytes[bytes.size() - kWordBytes], kWordBytes);
  return word;
}

/// Takes an offset and a size off `handle`, and returns that block of `table`, verified.
std::string_view block_at(std::string_view table, Cursor& handle) {
  const std::uint64_t offset = handle.take_length();
  const std::uint64_t size = handle.take_length();
  require(offset <= table.size() && size <= table.size() - offset &&
              kTrailerBytes <= table.size() - offset - size,
          "a block lies outside the file");
  const std::string_view stored = table.substr(offset, size + kTrailerBytes);
  require(masked_crc(crc32c(stored.substr(0, size + 1))) == last_word(stored),
          "a block's checksum is wrong");
  if (stored[size] != 0) throw InputError("it is compressed, which TensorFlow's bundles are not");
  return stored.substr(0, size);
}

/// `key` holds the key of the row before the block, if `started`, and then that of its last.
void scan_block(std::string_view block, std::string& key, bool started, const RowVisitor& visit) {
  // A block ends with a list of the places of its whole keys, and their number.
  require(block.size() >= kWordBytes && last_word(block) < block.size() / kWordBytes,
          "a block is invalid");
  Cursor rows(block.substr(0, block.size() - (last_word(block) + std::size_t{1}) * kWordBytes));
  for (std::size_t key_bytes = 0; !rows.at_end(); started = true) {
    const std::uint64_t shared = rows.take_length();
    const std::uint64_t added_size = rows.take_length();
    const std::uint64_t value_size = rows.take_length();
    const std::string_view added = rows.take(added_size);
    const std::string_view value = rows.take(value_size);
    require(shared <= key.size() && added.size() == added_size && value.size() == value_size,
            "a row is invalid");
    require(!started || added > std::string_view(key).substr(shared), "its keys do not rise");
    key.resize(shared);
    key_bytes += key.append(added).size();
    require(key_bytes <= kMostKeyBytesPerByte * block.size(), "its keys outgrow their block");
    visit(key, value);
  }
}

}  // namespace

void for_each_row(std::string_view table, const RowVisitor& visit) {
  require(table.size() >= kFooterBytes && table.ends_with(kMagic),
          "it is cut short, or is no index");
  Cursor footer(table.substr(table.size() - kFooterBytes));
  // The first block that it names is for filters, which bundles lack.
  footer.take_length();
  footer.take_length();

  const char* read_up_to = table.data();
  std::string bound;
  std::string key;
  bool started = false;
  const RowVisitor take_row = [&](std::string_view name, std::string_view value) {
    started = true;
    visit(name, value);
  };
  scan_block(block_at(table, footer), bound, false, [&](std::string_view, std::string_view place) {
    Cursor handle(place);
    const std::string_view block = block_at(table, handle);
    require(block.data() >= read_up_to, "its blocks overlap");
    read_up_to = block.data() + block.size();
    scan_block(block, key, started, take_row);
  });
}

}  // namespace troupe::checkpoint
