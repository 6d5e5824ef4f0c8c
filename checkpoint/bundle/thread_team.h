#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <future>
#include <mutex>

namespace troupe::checkpoint {

/// Shares numbered tasks among threads, which can hand work back to the thread that waits for them.
class ThreadTeam {
 public:
  /// Calls `work` once for each task, in order of starting, with the number of the thread too.
  /// After a task has thrown no other starts, and the first exception is rethrown.
  void run(std::size_t tasks, std::size_t threads,
           const std::function<void(std::size_t task, std::size_t thread)>& work);

  /// For a task: calls `errand` on the thread that is in `run`, and waits for it.
  void on_caller(const std::function<void()>& errand);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<void()>> errands_;
};

/// Calls `work` for each of `count` shards. Many get threads, so that their waits for the file
/// system overlap; a few are taken in order on this one. Throws like `ThreadTeam::run`.
void for_each_shard(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace troupe::checkpoint
