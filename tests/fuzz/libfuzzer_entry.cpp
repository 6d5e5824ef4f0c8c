// What libFuzzer calls. TROUPE_FUZZ_TARGET names the target; without it, the names are listed. The
// target's seeds are first written to the folder that TROUPE_FUZZ_SEEDS names, if it is set.
#include <fmt/core.h>

#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/harness.h"

namespace {

const troupe::fuzz::Target* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* name = std::getenv("TROUPE_FUZZ_TARGET");
  if (name == nullptr) {
    for (const auto& target : troupe::fuzz::all_targets()) fmt::print("{}\n", target.name);
    std::exit(0);
  }
  chosen = &troupe::fuzz::target_named(name);
  if (const char* folder = std::getenv("TROUPE_FUZZ_SEEDS")) {
    int number = 0;
    for (const std::string& seed : chosen->seeds()) {
      troupe::replace_file(troupe::local_file_system(), fmt::format("{}/seed-{}", folder, number++),
                           seed);
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  troupe::fuzz::refusal_of([&] { chosen->read({reinterpret_cast<const char*>(bytes), size}); });
  return 0;
}

// NOLINTEND(readability-identifier-naming)
