#pragma once

#include <map>
#include <string>

namespace troupe::compute {

/// The Preset::recipe of the decoders of width 128. docs/optimizers.md has the measurements.
inline std::map<std::string, std::string> tiny_muon_recipe() {
  return {{"optimizer.name", "muon"},
          {"optimizer.lr", "6e-3"},
          {"optimizer.min_lr", "0"},
          {"optimizer.schedule", "linear"},
          {"optimizer.muon_momentum", "0.9"}};
}

}  // namespace troupe::compute
