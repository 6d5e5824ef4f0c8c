#include "data/text/fragment_pipeline.h"

#include <utility>

namespace troupe::data {
namespace {

constexpr std::size_t kBatchesPerThread = 3;

}  // namespace

FragmentPipeline::FragmentPipeline(int threads, Convert convert, Consume consume)
    : convert_(std::move(convert)), consume_(std::move(consume)) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
}

void FragmentPipeline::add(Fragment fragment) {
  gathered_bytes_ += sizeof(fragment) + fragment.bytes.size();
  gathered_.push_back(std::move(fragment));
  if (gathered_bytes_ >= kFragmentBytes) then({});
}

void FragmentPipeline::then(std::function<void()> action) {
  gathered_bytes_ = 0;
  Task task([this, fragments = std::exchange(gathered_, {})] {
    std::string bytes;
    for (const Fragment& fragment : fragments) convert_(fragment, bytes);
    return bytes;
  });
  in_flight_.push_back({task.get_future(), std::move(action)});
  {
    const std::scoped_lock lock(mutex_);
    waiting_.push_back(std::move(task));
  }
  has_waiting_.notify_one();
  drain_to(kBatchesPerThread * threads_.size());
}

void FragmentPipeline::finish() {
  then({});
  drain_to(0);
}

void FragmentPipeline::drain_to(std::size_t batches) {
  for (; in_flight_.size() > batches; in_flight_.pop_front()) {
    Batch& oldest = in_flight_.front();
    if (const std::string bytes = oldest.bytes.get(); !bytes.empty()) consume_(bytes);
    if (oldest.action) oldest.action();
  }
}

void FragmentPipeline::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (has_waiting_.wait(lock, stop, [&] { return !waiting_.empty(); })) {
    Task task = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    task();
    lock.lock();
  }
}

}  // namespace troupe::data
