#include "actors/vitals.h"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <utility>

namespace troupe::actors {
namespace {

/// A rank counts as slow only if it was in most of so many steps.
constexpr std::size_t kStepsForPace = 11;
/// Heartbeats themselves take far less of a processor than this.
constexpr double kIdleShare = 0.02;

Seconds time_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

Vitals::Vitals(int rank) : beat_{.rank = rank, .phase = messages::Phase::kStarting} {
  pthread_getcpuclockid(pthread_self(), &worker_clock_);
}

void Vitals::enter(messages::Phase phase, std::int64_t step) {
  const std::scoped_lock lock(mutex_);
  note_move();
  beat_.phase = phase;
  beat_.step = step;
}

void Vitals::set_waiting(bool is_waiting) {
  const std::scoped_lock lock(mutex_);
  note_move();
  beat_.is_waiting = is_waiting;
}

void Vitals::add_device_wait(Seconds wait) {
  const std::scoped_lock lock(mutex_);
  if (beat_.phase == messages::Phase::kTraining) work_time_ -= wait;
}

void Vitals::end_step(double milliseconds) {
  const std::scoped_lock lock(mutex_);
  note_move();
  beat_.step_ms = milliseconds;
  beat_.longest_step_s = std::max(beat_.longest_step_s, std::exchange(step_time_, {}).count());
  recent_work_ms_.push_back(std::max(std::exchange(work_time_, {}).count(), 0.0) * 1000);
  if (recent_work_ms_.size() > kStepsForPace) recent_work_ms_.pop_front();
}

void Vitals::hold_on_device(std::int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  beat_.device_bytes = bytes;
}

void Vitals::follow(std::shared_ptr<const checkpoint::SaveProgress> save) {
  const std::scoped_lock lock(mutex_);
  if (save_) beat_.save_progress += save_->bytes_written();
  save_ = std::move(save);
}

messages::Heartbeat Vitals::heartbeat(Seconds interval) {
  const Usage now = usage();
  const std::scoped_lock lock(mutex_);
  const Usage before = std::exchange(last_usage_, now);
  const bool has_moved = std::exchange(has_moved_, false);
  // The Worker may be asleep while other threads tokenize or read for it.
  const bool has_worked = has_moved || now.worker > before.worker ||
                          now.all_threads - before.all_threads > kIdleShare * interval ||
                          now.disk_reads > before.disk_reads;
  beat_.stalled_s = has_moved ? 0 : beat_.stalled_s + interval.count();
  beat_.idle_s = has_worked ? 0 : beat_.idle_s + interval.count();
  beat_.peak_bytes = now.peak_bytes;
  if (recent_work_ms_.size() == kStepsForPace) {
    beat_.work_ms = lower_median({recent_work_ms_.begin(), recent_work_ms_.end()});
  }
  messages::Heartbeat beat = beat_;
  if (save_) beat.save_progress += save_->bytes_written();
  return beat;
}

Vitals::Usage Vitals::usage() const {
  rusage process{};
  getrusage(RUSAGE_SELF, &process);
  return {.worker = time_on(worker_clock_),
          .all_threads = time_on(CLOCK_PROCESS_CPUTIME_ID),
          .disk_reads = process.ru_inblock + process.ru_majflt,
          .peak_bytes = process.ru_maxrss * 1024};
}

void Vitals::note_move() {
  has_moved_ = true;
  const Clock::time_point now = Clock::now();
  const Seconds time = now - std::exchange(last_move_, now);
  if (beat_.phase != messages::Phase::kTraining) return;
  step_time_ += time;
  if (!beat_.is_waiting) work_time_ += time;
}

}  // namespace troupe::actors
