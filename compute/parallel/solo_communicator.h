#pragma once

#include "compute/parallel/communicator.h"
#include "core/error.h"

namespace troupe::compute {

/// A job of one rank that needs no MPI, for work that a rank does on its own.
class SoloCommunicator final : public Communicator {
 public:
  [[nodiscard]] RankPlace place() const override { return {}; }
  std::vector<std::string> all_gather(std::string_view bytes) override {
    return {std::string(bytes)};
  }
  std::string broadcast(std::string_view bytes) override { return std::string(bytes); }
  void sum(std::span<double> /*values*/) override {}
  void send(std::span<const std::byte> /*bytes*/, int /*to*/) override { no_peer(); }
  void receive(std::span<std::byte> /*bytes*/, int /*from*/) override { no_peer(); }
  TransferCounts unfinished(bool /*block*/) override { return {}; }

 private:
  static void no_peer() { throw Error("a rank on its own has no peer"); }
};

}  // namespace troupe::compute
