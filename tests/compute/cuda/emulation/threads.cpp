#include "tests/compute/cuda/emulation/threads.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstring>
#include <span>
#include <vector>

#include "tests/compute/cuda/emulation/device.h"

namespace troupe::emulation {

ThreadPlace running;

namespace {

namespace context = boost::context;

constexpr std::size_t kWarp = 32;

enum class State : std::uint8_t { kReady, kAtWarpBarrier, kAtBlockBarrier, kDone };

struct Thread {
  State state = State::kReady;
  /// Null until it first runs, and once it is done.
  context::fiber* fiber = nullptr;
  std::uint_least32_t barrier_line = 0;
  std::vector<std::function<void()>> copies;
};

struct Warp {
  /// Used in turn, as a lane can be one exchange ahead of the others.
  std::array<std::array<LaneWords, kWarp>, 2> words;
  std::size_t turn = 0;
};

/// Calls `visit` with 0 to `count` - 1, in the order that the controls ask for.
template <class Visit>
void in_order(std::size_t count, Visit visit) {
  const bool forward = controls().order == Order::kForward;
  for (std::size_t i = 0; i < count; ++i) visit(forward ? i : count - 1 - i);
}

class Scheduler {
 public:
  void run_block(const std::function<void()>& kernel) {
    kernel_ = &kernel;
    threads_.assign(running.block_size.x, {});
    warps_.resize((threads_.size() + kWarp - 1) / kWarp);
    do {
      in_order(warps_.size(), [&](std::size_t warp) { run_warp(warp); });
    } while (release(threads_, State::kAtBlockBarrier));
  }

  void stop_at(State state, std::uint_least32_t line) {
    own_thread().state = state;
    own_thread().barrier_line = line;
    scheduler_ = std::move(scheduler_).resume();
  }

  Thread& own_thread() { return threads_[running.thread.x]; }
  Warp& own_warp() { return warps_[running.thread.x / kWarp]; }

  /// Notes a barrier's use, and tells whether it is the one to leave out.
  bool is_dropped(const std::source_location& where) {
    if (where.line() != last_barrier_.line() || where.file_name() != last_barrier_.file_name()) {
      const std::string name =
          fmt::format("{}:{}", std::strrchr(where.file_name(), '/') + 1, where.line());
      observations().barriers.insert(name);
      last_barrier_ = where;
      last_is_dropped_ = name == controls().dropped_barrier;
    }
    return last_is_dropped_;
  }

  void forget_last_barrier() { last_barrier_ = {}; }

 private:
  /// Whether the threads were at that kind of barrier, which they must be all or none.
  static bool release(std::span<Thread> threads, State barrier) {
    if (std::ranges::find(threads, barrier, &Thread::state) == threads.end()) return false;
    for (Thread& thread : threads) {
      require(thread.state == barrier && thread.barrier_line == threads.front().barrier_line,
              "a barrier or shuffle was not reached by all of its threads");
      thread.state = State::kReady;
    }
    return true;
  }

  void run_warp(std::size_t warp) {
    const std::size_t first = warp * kWarp;
    const auto lanes = std::span(threads_).subspan(first, std::min(kWarp, threads_.size() - first));
    while (true) {
      in_order(lanes.size(), [&](std::size_t lane) { resume(first + lane); });
      if (!release(lanes, State::kAtWarpBarrier)) return;
      require(lanes.size() == kWarp, "a shuffle in a warp of fewer than 32 threads");
      warps_[warp].turn ^= 1U;
    }
  }

  void resume(std::size_t number) {
    Thread& thread = threads_[number];
    if (thread.state != State::kReady) return;
    if (thread.fiber == nullptr) thread.fiber = take_fiber();
    running.thread = {static_cast<unsigned>(number), 0, 0};
    *thread.fiber = std::move(*thread.fiber).resume();
    if (thread.state == State::kDone) idle_.push_back(std::exchange(thread.fiber, nullptr));
  }

  /// Fibers are never destroyed: that would unwind their stacks behind AddressSanitizer's back.
  context::fiber* take_fiber() {
    if (idle_.empty()) {
      return new context::fiber(std::allocator_arg, context::protected_fixedsize_stack(256 << 10),
                                [this](context::fiber&& scheduler) -> context::fiber {
                                  scheduler_ = std::move(scheduler);
                                  while (true) {
                                    (*kernel_)();
                                    stop_at(State::kDone, 0);
                                  }
                                });
    }
    context::fiber* fiber = idle_.back();
    idle_.pop_back();
    return fiber;
  }

  const std::function<void()>* kernel_ = nullptr;
  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  std::vector<context::fiber*> idle_;
  context::fiber scheduler_;
  std::source_location last_barrier_;
  bool last_is_dropped_ = false;
};

Scheduler scheduler;

}  // namespace

void run_grid(dim3 grid, dim3 block, std::size_t shared_bytes,
              const std::function<void()>& kernel) {
  // On the heap and of the exact size, so that AddressSanitizer sees an overrun.
  std::vector<std::byte> shared(shared_bytes);
  running = {.block_size = block, .grid_size = grid, .shared_memory = shared.data()};
  scheduler.forget_last_barrier();
  in_order(std::size_t{grid.x} * grid.y, [&](std::size_t index) {
    running.block = {static_cast<unsigned>(index % grid.x), static_cast<unsigned>(index / grid.x),
                     0};
    std::ranges::fill(shared, kGarbage);
    scheduler.run_block(kernel);
  });
}

void sync_block(const std::source_location& where) {
  if (!scheduler.is_dropped(where)) scheduler.stop_at(State::kAtBlockBarrier, where.line());
}

void sync_warp(const std::source_location& where) {
  if (!scheduler.is_dropped(where)) scheduler.stop_at(State::kAtWarpBarrier, where.line());
}

std::vector<std::function<void()>>& own_copies() { return scheduler.own_thread().copies; }

const std::array<LaneWords, 32>& exchange_in_warp(const LaneWords& mine) {
  Warp& warp = scheduler.own_warp();
  auto& words = warp.words[warp.turn];
  words[running.thread.x % kWarp] = mine;
  scheduler.stop_at(State::kAtWarpBarrier, 0);
  return words;
}

}  // namespace troupe::emulation
