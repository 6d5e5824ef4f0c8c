#include "checkpoint/bundle/thread_team.h"

#include <thread>
#include <vector>

namespace troupe::checkpoint {

void ThreadTeam::run(std::size_t tasks, std::size_t threads,
                     const std::function<void(std::size_t task, std::size_t thread)>& work) {
  std::size_t next = 0;
  std::size_t finished_threads = 0;
  std::exception_ptr failure;
  const auto take_tasks = [&](std::size_t thread) {
    std::unique_lock lock(mutex_);
    while (next < tasks && !failure) {
      const std::size_t task = next++;
      lock.unlock();
      try {
        work(task, thread);
        lock.lock();
      } catch (...) {
        lock.lock();
        if (!failure) failure = std::current_exception();
      }
    }
    ++finished_threads;
    changed_.notify_all();
  };

  std::vector<std::jthread> team;
  team.reserve(threads);
  for (std::size_t thread = 0; thread < threads; ++thread) team.emplace_back(take_tasks, thread);

  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return finished_threads == threads || !errands_.empty(); });
    if (errands_.empty()) break;
    std::packaged_task<void()> errand = std::move(errands_.front());
    errands_.pop_front();
    lock.unlock();
    errand();
    lock.lock();
  }
  if (failure) std::rethrow_exception(failure);
}

void ThreadTeam::on_caller(const std::function<void()>& errand) {
  std::future<void> done;
  {
    const std::scoped_lock lock(mutex_);
    done = errands_.emplace_back(errand).get_future();
  }
  changed_.notify_all();
  done.get();
}

void for_each_shard(std::size_t count, const std::function<void(std::size_t)>& work) {
  constexpr std::size_t kThreads = 16;
  if (count < 2 * kThreads) {
    for (std::size_t shard = 0; shard < count; ++shard) work(shard);
  } else {
    ThreadTeam().run(count, kThreads, [&](std::size_t shard, std::size_t) { work(shard); });
  }
}

}  // namespace troupe::checkpoint
