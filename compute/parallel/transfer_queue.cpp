#include "compute/parallel/transfer_queue.h"

#include <algorithm>
#include <utility>

namespace troupe::compute {

void TransferQueue::send(std::span<const std::byte> piece, int to) {
  if (piece.empty()) return;
  sends_.push_back({piece, to});
  ++asked_.sends;
  start_sends();
}

void TransferQueue::start_sends() {
  while (!sends_.empty() && asked_.sends - finished_.sends - sends_.size() < limits_.open_sends) {
    communicator_.send(sends_.front().piece, sends_.front().to);
    sends_.pop_front();
  }
}

void TransferQueue::receive(std::span<std::byte> piece, int from) {
  if (piece.empty()) return;
  receives_.push_back({piece.data(), piece.size(), from, {}});
  ++asked_.receives;
}

void TransferQueue::consume(std::size_t bytes, int from, Consumer consumer) {
  if (bytes == 0) return;
  receives_.push_back({landing_place(asked_.receives), bytes, from, std::move(consumer)});
  ++asked_.receives;
}

std::byte* TransferQueue::landing_place(std::int64_t receive) {
  landing_.resize(limits_.open_receives * limits_.piece_bytes);
  return &landing_[receive % limits_.open_receives * limits_.piece_bytes];
}

void TransferQueue::advance() {
  while (!is_idle() && step(/*block=*/false)) {
  }
}

void TransferQueue::wait_for(const TransferCounts& transfers) {
  while (finished_.sends < transfers.sends || finished_.receives < transfers.receives) {
    step(/*block=*/true);
  }
}

bool TransferQueue::step(bool block) {
  for (; std::cmp_less(open_, std::min(limits_.open_receives, receives_.size())); ++open_) {
    const Receive& next = receives_[open_];
    communicator_.receive({next.to, next.bytes}, next.from);
  }
  const TransferCounts unfinished = communicator_.unfinished(block);
  const TransferCounts before = finished_;
  finished_.sends = asked_.sends - std::ssize(sends_) - unfinished.sends;
  start_sends();
  for (; open_ > unfinished.receives; --open_, ++finished_.receives) {
    if (const Receive& oldest = receives_.front(); oldest.consumer) oldest.consumer(oldest.to);
    receives_.pop_front();
  }
  return finished_ != before;
}

}  // namespace troupe::compute
