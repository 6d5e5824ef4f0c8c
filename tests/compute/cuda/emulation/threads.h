// Runs a kernel's threads as fibers, one at a time.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <source_location>
#include <vector>

namespace troupe::emulation {

struct ThreadPlace {
  uint3 thread;
  uint3 block;
  dim3 block_size;
  dim3 grid_size;
  void* shared_memory = nullptr;
};

/// Of the thread that is running.
extern ThreadPlace running;

/// Throws Violation if threads disagree about a barrier.
void run_grid(dim3 grid, dim3 block, std::size_t shared_bytes, const std::function<void()>& kernel);

// For use by a kernel's threads.

void sync_block(const std::source_location& where);
void sync_warp(const std::source_location& where);

/// The asynchronous copies that this thread has started.
std::vector<std::function<void()>>& own_copies();

using LaneWords = std::array<std::uint32_t, 6>;
/// Every lane's words. They last until this lane's next exchange.
const std::array<LaneWords, 32>& exchange_in_warp(const LaneWords& mine);

}  // namespace troupe::emulation
