// The safetensors format, as one file or as several with an index.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"
#include "core/file_system.h"
#include "core/shape.h"

namespace troupe::checkpoint {

inline constexpr std::string_view kSafetensorsFile = "model.safetensors";
inline constexpr std::string_view kSafetensorsIndex = "model.safetensors.index.json";

/// The most MiB in a file's header or in an index, and the most files that an index may name.
inline constexpr std::int64_t kMaxSafetensorsHeaderMib = 4;
inline constexpr std::int64_t kMaxSafetensorsFiles = 512;

struct TensorSpec {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;

  [[nodiscard]] std::int64_t bytes() const {
    return element_count(shape) * static_cast<std::int64_t>(size_of(dtype));
  }
};

struct StoredTensor : TensorSpec {
  Path path;
  std::shared_ptr<const ReadableFile> file;
  /// Of its first byte in the file.
  std::int64_t offset = 0;

  /// Fills `to` from the element `first` on. Any thread may call it.
  void read(std::int64_t first, std::span<std::byte> to) const;
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

/// Reads the headers of `folder`'s model.safetensors, or else of the files that its index names,
/// which must lie in the folder itself but may be links. Throws InputError, naming the file, for
/// one that is missing, cut, inconsistent or past a limit.
StoredTensors open_safetensors(FileSystem& fs, const Path& folder);

/// Takes the next bytes of a tensor.
using TensorSink = std::function<void(std::span<const std::byte>)>;

/// Writes the tensors, in order, as model.safetensors in `folder`; or, if they exceed `file_bytes`,
/// as several files and an index. A larger tensor gets a file of its own. `produce` must give all
/// the bytes of the tensor with that index. The files are synced, but not the folder.
/// Returns the number of files with tensors.
std::int64_t write_safetensors(FileSystem& fs, const Path& folder,
                               std::span<const TensorSpec> tensors, std::int64_t file_bytes,
                               const std::function<void(std::size_t, const TensorSink&)>& produce);

}  // namespace troupe::checkpoint
