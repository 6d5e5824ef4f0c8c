#pragma once

#include <array>

namespace troupe::actors {

/// The secret that admits a peer to one job's link.
struct LinkKey {
  std::array<unsigned char, 32> bytes{};

  /// From the operating system's generator, never from the run's seed.
  static LinkKey random();
};

}  // namespace troupe::actors
