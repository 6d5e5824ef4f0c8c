#include "actors/save_queue.h"

namespace troupe::actors {

bool SaveQueue::start_next() {
  if (in_flight_ || !pending_) return false;
  in_flight_ = {.job = job_, .step = pending_->metadata.step, .number = pending_->save};
  commit_ = {.metadata = std::move(pending_->metadata), .is_suspect = pending_->is_suspect};
  pending_.reset();
  receipts_.clear();
  return true;
}

std::optional<messages::Commit> SaveQueue::count(const checkpoint::ShardReceipt& receipt) {
  if (receipt.attempt != in_flight_ || receipt.rank < 0 || receipt.rank >= ranks_) return {};
  if (!receipts_.emplace(receipt.rank, receipt).second || std::ssize(receipts_) < ranks_) return {};
  messages::Commit commit = std::move(commit_);
  for (const auto& [rank, counted] : receipts_) commit.receipts.push_back(counted);
  return commit;
}

}  // namespace troupe::actors
