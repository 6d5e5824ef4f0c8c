#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "data/text/documents.h"

namespace troupe::data {

/// Turns fragments into bytes on several threads, and hands the bytes on in the fragments' order,
/// on the caller's thread. Only a few batches per thread are in memory at a time.
/// Any call may throw what `convert` or `consume` threw.
class FragmentPipeline {
 public:
  /// Appends what a fragment becomes.
  using Convert = std::function<void(const Fragment&, std::string&)>;
  using Consume = std::function<void(std::string_view)>;

  FragmentPipeline(int threads, Convert convert, Consume consume);

  void add(Fragment fragment);
  /// Calls `action` once all that was added so far has been consumed.
  void then(std::function<void()> action);
  /// Waits until everything is consumed. Without it, what is in flight is dropped.
  void finish();

 private:
  using Task = std::packaged_task<std::string()>;
  struct Batch {
    std::future<std::string> bytes;
    std::function<void()> action;
  };

  void drain_to(std::size_t batches);
  void work(const std::stop_token& stop);

  Convert convert_;
  Consume consume_;
  std::vector<Fragment> gathered_;
  std::size_t gathered_bytes_ = 0;
  std::deque<Batch> in_flight_;

  std::mutex mutex_;
  std::condition_variable_any has_waiting_;
  std::deque<Task> waiting_;
  /// Last, so that they end before the rest is destroyed.
  std::vector<std::jthread> threads_;
};

}  // namespace troupe::data
