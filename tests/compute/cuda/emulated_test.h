#pragma once

#include <gmock/gmock.h>

#include <string>

#include "compute/device_gpu.h"
#include "compute/parallel/solo_communicator.h"
#include "compute/parallel/together.h"
#include "core/error.h"
#include "tests/compute/cuda/emulation/controls.h"

namespace troupe::compute::testing {

/// Gives each test a sound emulator, and checks that the test gave back all that it took.
class EmulatedTest : public ::testing::Test {
 protected:
  void SetUp() override { emulation::reset(); }
  void TearDown() override {
    EXPECT_EQ(emulation::live_objects(), 0);
    emulation::reset();
  }

  static std::unique_ptr<Backend> open(Communicator& communicator,
                                       const DeviceOptions& options = {.check_gpu = false}) {
    return open_gpu(*troupe_cuda_module(), communicator, options);
  }
  std::unique_ptr<Backend> open(const DeviceOptions& options = {.check_gpu = false}) {
    return open(solo_, options);
  }

 private:
  SoloCommunicator solo_;
};

template <class Kind>
auto fails_with(const std::string& text) {
  return ::testing::ThrowsMessage<Kind>(::testing::HasSubstr(text));
}

}  // namespace troupe::compute::testing
