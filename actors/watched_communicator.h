#pragma once

#include "actors/vitals.h"
#include "compute/parallel/communicator.h"

namespace troupe::actors {

/// Notes in the Vitals when the Worker waits for other ranks, so that it is not taken for the one
/// that holds the job up.
class WatchedCommunicator final : public compute::Communicator {
 public:
  WatchedCommunicator(compute::Communicator& inner, Vitals& vitals)
      : inner_(inner), vitals_(vitals) {}

  [[nodiscard]] compute::RankPlace place() const override { return inner_.place(); }

  std::vector<std::string> all_gather(std::string_view bytes) override {
    const Wait wait(vitals_);
    return inner_.all_gather(bytes);
  }

  std::string broadcast(std::string_view bytes) override {
    const Wait wait(vitals_);
    return inner_.broadcast(bytes);
  }

  void sum(std::span<double> values) override {
    const Wait wait(vitals_);
    inner_.sum(values);
  }

  void send(std::span<const std::byte> bytes, int to) override { inner_.send(bytes, to); }
  void receive(std::span<std::byte> bytes, int from) override { inner_.receive(bytes, from); }

  compute::TransferCounts unfinished(bool block) override {
    if (!block) return inner_.unfinished(false);
    const Wait wait(vitals_);
    return inner_.unfinished(true);
  }

  void note_device_wait(double seconds) override { vitals_.add_device_wait(Seconds(seconds)); }

 private:
  class Wait {
   public:
    explicit Wait(Vitals& vitals) : vitals_(vitals) { vitals_.set_waiting(true); }
    ~Wait() { vitals_.set_waiting(false); }
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;

   private:
    Vitals& vitals_;
  };

  compute::Communicator& inner_;
  Vitals& vitals_;
};

}  // namespace troupe::actors
