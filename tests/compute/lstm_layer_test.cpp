// A back end's own way through a whole LSTM layer, against the plain loop over its steps.
#include "tests/compute/op_fixture.h"

namespace troupe::compute::testing {
namespace {

class LstmLayerTest : public OpTest {
 protected:
  static constexpr std::int64_t kTokens = 31;
  static constexpr std::int64_t kSegments = 11;

  Matrix copy_of(const Matrix& matrix) { return to_device(to_host(matrix), matrix.dtype); }

  void check(std::int64_t width, bool reversed) {
    const std::vector<std::int32_t> offsets = {0, 3, 3, 10, 11, 13, 18, 19, 23, 25, 30, kTokens};
    const LstmStep step{{to_device(offsets), kSegments, 7}, 0, reversed};
    HostMatrix small = to_host(random(4 * width, width));
    for (double& value : small.values) value /= 8;
    const Matrix weights = to_device(small);
    const Matrix gates = random(kTokens, 4 * width);
    const Matrix hidden = random(kSegments, width);
    const Matrix cell = random(kSegments, width, DType::kFloat32);
    const auto forward = [&]() -> LstmStepArgs {
      return {step,
              copy_of(gates),
              garbage(kSegments, 4 * width),
              copy_of(hidden),
              copy_of(cell),
              garbage(kTokens, width),
              garbage(kTokens, width),
              garbage(kTokens, width, DType::kFloat32)};
    };
    const LstmStepArgs plain = forward();
    const LstmStepArgs own = forward();
    backend().Backend::lstm(plain, weights);
    backend().lstm(own, weights);
    for (const auto result : {&LstmStepArgs::gates, &LstmStepArgs::hidden, &LstmStepArgs::out}) {
      EXPECT_TRUE(matches(own.*result, to_host(plain.*result), 4));
    }

    const Matrix d_out = random(kTokens, width);
    const auto backward = [&]() -> LstmStepBackwardArgs {
      return {step,
              plain.gates,
              plain.cell_before,
              d_out,
              hidden,
              garbage(kSegments, width),
              copy_of(cell),
              garbage(kTokens, 4 * width),
              garbage(kSegments, 4 * width)};
    };
    const LstmStepBackwardArgs plain_back = backward();
    const LstmStepBackwardArgs own_back = backward();
    backend().Backend::lstm_backward(plain_back, weights);
    backend().lstm_backward(own_back, weights);
    EXPECT_TRUE(matches(own_back.d_gates, to_host(plain_back.d_gates), 4));
    EXPECT_TRUE(matches(own_back.d_next_hidden, to_host(plain_back.d_next_hidden), 4));
  }
};

TEST_P(LstmLayerTest, EqualsItsSteps) {
  check(1, /*reversed=*/false);
  check(37, /*reversed=*/true);
  check(64, /*reversed=*/false);
}

TROUPE_TEST_BOTH_TYPES(LstmLayerTest);

}  // namespace
}  // namespace troupe::compute::testing
