#include "data/text/input_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <boost/algorithm/string/case_conv.hpp>
#include <cerrno>
#include <vector>

#include "core/error.h"

namespace troupe::data {
namespace {

constexpr std::size_t kChunkBytes = 64 << 10;

class PlainFile : public InputFile {
 public:
  PlainFile(FileSystem& fs, const Path& path) : file_(fs.open(path, Access::kBuffered)) {}

  std::size_t read(std::span<char> to) override {
    const std::size_t count = file_->read_at(offset_, std::as_writable_bytes(to));
    offset_ += static_cast<std::int64_t>(count);
    return count;
  }
  void skip(std::int64_t count) override { offset_ += count; }

  [[nodiscard]] std::string start() const {
    std::string bytes(4, '\0');
    bytes.resize(file_->read_at(0, std::as_writable_bytes(std::span(bytes))));
    return bytes;
  }

 private:
  std::unique_ptr<ReadableFile> file_;
  std::int64_t offset_ = 0;
};

class Pipe : public InputFile {
 public:
  explicit Pipe(Path path)
      : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) fail();
  }
  ~Pipe() override { close(descriptor_); }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;

  std::size_t read(std::span<char> to) override {
    const auto count = TEMP_FAILURE_RETRY(::read(descriptor_, to.data(), to.size()));
    if (count < 0) fail();
    return count;
  }

 private:
  [[noreturn]] void fail() const {
    const std::error_code code(errno, std::generic_category());
    throw IoError("cannot read " + path_.native(), code);
  }

  Path path_;
  int descriptor_;
};

/// One packed stream after another, as `cat` joins them.
class PackedFile : public InputFile {
 public:
  PackedFile(FileSystem& fs, const Path& path) : path_(path), stored_(fs, path) {}

  std::size_t read(std::span<char> to) final {
    while (true) {
      if (waiting_.empty()) waiting_ = std::span(chunk_).first(stored_.read(chunk_));
      const bool exhausted = waiting_.empty();
      if (exhausted && between_streams_) return 0;
      const Progress step = unpack(waiting_, to);
      waiting_ = waiting_.subspan(step.used);
      between_streams_ = step.ended;
      if (step.made > 0) return step.made;
      if (exhausted && !step.ended) {
        throw InputError(fmt::format("{:?} is cut short", path_.native()));
      }
    }
  }

 protected:
  struct Progress {
    std::size_t used;
    std::size_t made;
    bool ended;
  };

  virtual Progress unpack(std::span<char> from, std::span<char> to) = 0;

  [[noreturn]] void refuse(std::string_view format, std::string_view reason) const {
    throw InputError(
        fmt::format("{:?} is damaged, or is no {} file: {}", path_.native(), format, reason));
  }

 private:
  Path path_;
  PlainFile stored_;
  std::vector<char> chunk_ = std::vector<char>(kChunkBytes);
  std::span<char> waiting_;
  bool between_streams_ = false;
};

class GzipFile : public PackedFile {
 public:
  GzipFile(FileSystem& fs, const Path& path) : PackedFile(fs, path) {
    constexpr int kGzipWindow = 16 + MAX_WBITS;
    if (inflateInit2(&stream_, kGzipWindow) != Z_OK) throw std::bad_alloc();
  }
  ~GzipFile() override { inflateEnd(&stream_); }
  GzipFile(const GzipFile&) = delete;
  GzipFile& operator=(const GzipFile&) = delete;

 private:
  Progress unpack(std::span<char> from, std::span<char> to) override {
    to = to.first(std::min<std::size_t>(to.size(), INT32_MAX));
    stream_.next_in = reinterpret_cast<Bytef*>(from.data());
    stream_.avail_in = from.size();
    stream_.next_out = reinterpret_cast<Bytef*>(to.data());
    stream_.avail_out = to.size();
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status == Z_STREAM_END) {
      inflateReset(&stream_);
    } else if (status != Z_OK && status != Z_BUF_ERROR) {
      refuse("gzip", stream_.msg != nullptr ? stream_.msg : zError(status));
    }
    return {from.size() - stream_.avail_in, to.size() - stream_.avail_out, status == Z_STREAM_END};
  }

  z_stream stream_{};
};

class ZstandardFile : public PackedFile {
 public:
  ZstandardFile(FileSystem& fs, const Path& path) : PackedFile(fs, path) {
    if (!context_) throw std::bad_alloc();
    // Some published corpora are packed with `zstd --long=31`.
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, 31);
  }

 private:
  Progress unpack(std::span<char> from, std::span<char> to) override {
    ZSTD_inBuffer in{from.data(), from.size(), 0};
    ZSTD_outBuffer out{to.data(), to.size(), 0};
    const std::size_t status = ZSTD_decompressStream(context_.get(), &out, &in);
    if (ZSTD_isError(status) != 0) refuse("Zstandard", ZSTD_getErrorName(status));
    return {in.pos, out.pos, status == 0};
  }

  std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(),
                                                                   ZSTD_freeDCtx};
};

}  // namespace

void InputFile::skip(std::int64_t count) {
  std::vector<char> scratch(kChunkBytes);
  while (count > 0) {
    const std::size_t done = read(std::span(scratch).first(std::min(count, std::ssize(scratch))));
    if (done == 0) return;
    count -= static_cast<std::int64_t>(done);
  }
}

Packing packing_of(const Path& file, std::string_view start) {
  if (start.starts_with("\x1F\x8B\x08")) return Packing::kGzip;
  if (start.starts_with("\x28\xB5\x2F\xFD")) return Packing::kZstandard;
  const std::string extension =
      boost::to_lower_copy(file.extension().native(), std::locale::classic());
  if (extension == ".gz") return Packing::kGzip;
  return extension == ".zst" ? Packing::kZstandard : Packing::kNone;
}

std::unique_ptr<InputFile> open_input(FileSystem& fs, const Path& file) {
  if (const auto status = fs.status(file); status && status->kind == FileKind::kOther) {
    return std::make_unique<Pipe>(file);
  }
  auto plain = std::make_unique<PlainFile>(fs, file);
  switch (packing_of(file, plain->start())) {
    case Packing::kGzip:
      return std::make_unique<GzipFile>(fs, file);
    case Packing::kZstandard:
      return std::make_unique<ZstandardFile>(fs, file);
    case Packing::kNone:
      break;
  }
  return plain;
}

}  // namespace troupe::data
