// The CPU back end packs the operands of large products. Plain loops would take too long over
// those, so the reference is the same product in halves that are too small for it.
#include "tests/compute/op_fixture.h"

namespace troupe::compute::testing {
namespace {

class LargeMatmulTest : public OpTest {
 protected:
  void check(MatmulArgs args) {
    constexpr std::int64_t kRows = 515;
    constexpr std::int64_t kCols = 373;
    constexpr std::int64_t kDepth = 359;
    const DType out_type = args.transpose_a ? DType::kFloat32 : type();
    args.a = args.transpose_a ? random(kDepth, kRows) : random(kRows, kDepth);
    args.b = args.transpose_b ? random(kCols, kDepth, type(), 3) : random(kDepth, kCols, type(), 3);
    if (args.transpose_b) args.bias = random(1, kCols);
    args.out = random(kRows, kCols, out_type);
    const Matrix halves = to_device(to_host(args.out), out_type);
    backend().matmul(args);

    for (const Range rows : {Range{0, 256}, Range{256, kRows}}) {
      MatmulArgs half = args;
      half.a = args.transpose_a ? args.a.slice_cols(rows.begin, rows.size())
                                : args.a.slice_rows(rows.begin, rows.size());
      half.out = halves.slice_rows(rows.begin, rows.size());
      backend().matmul(half);
    }
    EXPECT_TRUE(matches(args.out, to_host(halves), 2));
  }
};

TEST_P(LargeMatmulTest, AgreesWithItsHalves) {
  check({.transpose_b = true});
  check({});
  check({.transpose_a = true, .accumulate = true});
}

TROUPE_TEST_BOTH_TYPES(LargeMatmulTest);

}  // namespace
}  // namespace troupe::compute::testing
