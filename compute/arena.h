#pragma once

#include <cstddef>
#include <memory>
#include <memory_resource>
#include <utility>
#include <vector>

#include "compute/backend.h"

namespace troupe::compute {

/// A matrix that shares ownership of its memory. It must not outlive its arena.
class Buffer : public Matrix {
 public:
  Buffer() = default;
  Buffer(const Matrix& view, std::shared_ptr<void> owner)
      : Matrix(view), owner_(std::move(owner)) {}

  /// Whether writing to it changes nothing that another holder sees.
  [[nodiscard]] bool is_sole_owner() const { return owner_.use_count() == 1; }

 private:
  std::shared_ptr<void> owner_;
};

/// The memory of a step. It grows until the step fits, and then never asks the device again.
///
/// A request gets the first gap that fits, so the same requests always get the same addresses, as a
/// replayed graph needs. Freed memory is reused at once, which is safe because the device works in
/// order; a buffer that a collective uses must be held until the wait.
class Arena {
 public:
  explicit Arena(Backend& backend) : backend_(backend) {}

  /// Aligned to 256 bytes, with unspecified contents.
  Buffer allocate(DType dtype, std::int64_t rows, std::int64_t cols);
  Buffer allocate_like(const Matrix& other) {
    return allocate(other.dtype, other.rows, other.cols);
  }

  /// A small host object from a pool, which spares a steady step the system's allocator.
  template <class T, class... Args>
  std::shared_ptr<T> make_shared(Args&&... args) {
    return std::allocate_shared<T>(std::pmr::polymorphic_allocator<T>(&host_pool_),
                                   std::forward<Args>(args)...);
  }

  /// Gets `bytes` more from the device, in one piece. Called first with all that the steps will
  /// need, it spares the waste of growing piece by piece.
  void reserve(std::size_t bytes);

  [[nodiscard]] std::size_t reserved_bytes() const { return reserved_bytes_; }
  /// How far into the first piece any buffer has reached.
  [[nodiscard]] std::size_t high_water() const { return high_water_; }

 private:
  struct Extent {
    std::size_t chunk = 0;
    std::size_t begin = 0;
    std::size_t end = 0;

    auto operator<=>(const Extent&) const = default;
  };

  Extent take(std::size_t bytes);
  void give_back(const Extent& extent);

  Backend& backend_;
  std::pmr::unsynchronized_pool_resource host_pool_;
  std::vector<DeviceMemory> chunks_;
  /// Sorted, and never adjacent.
  std::vector<Extent> gaps_;
  std::size_t reserved_bytes_ = 0;
  std::size_t high_water_ = 0;
};

}  // namespace troupe::compute
