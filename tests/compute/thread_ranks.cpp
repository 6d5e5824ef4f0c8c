#include "tests/compute/thread_ranks.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace troupe::compute::testing {
namespace {

struct Post {
  explicit Post(int ranks) : size(ranks), queues(ranks * ranks), told(ranks) {}

  auto& queue(int from, int to) { return queues[from * size + to]; }

  int size;
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::deque<std::span<const std::byte>>> queues;
  /// Per rank: all that it has given to `all_gather`.
  std::vector<std::vector<std::string>> told;
};

class ThreadCommunicator final : public Communicator {
 public:
  ThreadCommunicator(Post& post, int rank) : post_(post), rank_(rank), receives_(post.size) {}

  [[nodiscard]] RankPlace place() const override { return {rank_, post_.size, rank_, post_.size}; }

  std::vector<std::string> all_gather(std::string_view bytes) override {
    std::unique_lock lock(post_.mutex);
    const std::size_t round = post_.told[rank_].size();
    post_.told[rank_].emplace_back(bytes);
    post_.changed.notify_all();
    std::vector<std::string> all;
    for (const auto& told : post_.told) {
      post_.changed.wait(lock, [&] { return told.size() > round; });
      all.push_back(told[round]);
    }
    return all;
  }

  std::string broadcast(std::string_view bytes) override { return all_gather(bytes).front(); }

  void sum(std::span<double> values) override {
    const auto all =
        all_gather({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
    std::ranges::fill(values, 0);
    std::vector<double> terms(values.size());
    for (const std::string& bytes : all) {
      std::memcpy(terms.data(), bytes.data(), bytes.size());
      std::ranges::transform(values, terms, values.begin(), std::plus{});
    }
  }

  void send(std::span<const std::byte> bytes, int to) override {
    const std::scoped_lock lock(post_.mutex);
    post_.queue(rank_, to).push_back(bytes);
    send_peers_.push_back(to);
    post_.changed.notify_all();
  }

  void receive(std::span<std::byte> bytes, int from) override {
    receives_[from].push_back(bytes);
    receive_peers_.push_back(from);
  }

  TransferCounts unfinished(bool block) override {
    const auto counts = [this] {
      return TransferCounts{std::ssize(send_peers_), std::ssize(receive_peers_)};
    };
    const TransferCounts before = counts();
    std::unique_lock lock(post_.mutex);
    post_.changed.wait(lock, [&] { return advance() || !block || counts() != before; });
    return counts();
  }

 private:
  bool advance() {
    bool done = true;
    for (int peer = 0; peer < post_.size; ++peer) {
      auto& wanted = receives_[peer];
      for (auto& sent = post_.queue(peer, rank_); !sent.empty() && !wanted.empty();
           sent.pop_front(), wanted.pop_front()) {
        EXPECT_EQ(sent.front().size(), wanted.front().size());
        std::ranges::copy(sent.front(), wanted.front().begin());
        post_.changed.notify_all();
      }
      done = done && wanted.empty() && post_.queue(rank_, peer).empty();
    }
    forget_finished(send_peers_, [&](int peer) { return post_.queue(rank_, peer).size(); });
    forget_finished(receive_peers_, [&](int peer) { return receives_[peer].size(); });
    return done;
  }

  template <class Waiting>
  static void forget_finished(std::deque<int>& peers, const Waiting& waiting_for) {
    while (!peers.empty() &&
           std::cmp_greater(std::ranges::count(peers, peers.front()), waiting_for(peers.front()))) {
      peers.pop_front();
    }
  }

  Post& post_;
  int rank_;
  std::vector<std::deque<std::span<std::byte>>> receives_;
  /// Of the transfers from the oldest unfinished one on.
  std::deque<int> send_peers_;
  std::deque<int> receive_peers_;
};

}  // namespace

void run_on_ranks(int ranks, const std::function<void(Communicator&)>& body) {
  Post post(ranks);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&post, &body, rank] {
      ThreadCommunicator communicator(post, rank);
      body(communicator);
    });
  }
}

}  // namespace troupe::compute::testing
