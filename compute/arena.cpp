#include "compute/arena.h"

#include <algorithm>

#include "core/shape.h"

namespace troupe::compute {
namespace {

constexpr std::int64_t kAlignment = 256;
constexpr std::size_t kSmallestChunk = std::size_t{64} << 20U;

}  // namespace

Buffer Arena::allocate(DType dtype, std::int64_t rows, std::int64_t cols) {
  Matrix view = Matrix::dense(nullptr, dtype, rows, cols);
  const Extent extent = take(round_up(static_cast<std::int64_t>(view.bytes()), kAlignment));
  view.data = chunks_[extent.chunk].get() + extent.begin;
  return {view, std::shared_ptr<void>(
                    view.data, [this, extent](void*) { give_back(extent); },
                    std::pmr::polymorphic_allocator<>(&host_pool_))};
}

void Arena::reserve(std::size_t bytes) {
  if (bytes == 0) return;
  chunks_.push_back(backend_.allocate(bytes));
  reserved_bytes_ += bytes;
  gaps_.push_back({chunks_.size() - 1, 0, bytes});
}

Arena::Extent Arena::take(std::size_t bytes) {
  auto gap = std::ranges::find_if(gaps_, [&](const Extent& e) { return e.end - e.begin >= bytes; });
  if (gap == gaps_.end()) {
    reserve(std::max(bytes, kSmallestChunk));
    gap = std::prev(gaps_.end());
  }
  const Extent taken{gap->chunk, gap->begin, gap->begin + bytes};
  if (taken.chunk == 0) high_water_ = std::max(high_water_, taken.end);
  gap->begin = taken.end;
  if (gap->begin == gap->end) gaps_.erase(gap);
  return taken;
}

void Arena::give_back(const Extent& extent) {
  const auto join_next = [this](std::vector<Extent>::iterator gap) {
    const auto next = std::next(gap);
    if (next == gaps_.end() || next->chunk != gap->chunk || next->begin != gap->end) return;
    gap->end = next->end;
    gaps_.erase(next);
  };
  const auto gap = gaps_.insert(std::ranges::upper_bound(gaps_, extent), extent);
  join_next(gap);
  if (gap != gaps_.begin()) join_next(std::prev(gap));
}

}  // namespace troupe::compute
