#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "core/bfloat16.h"
#include "core/dtype.h"
#include "core/random.h"
#include "core/registry.h"
#include "core/shape.h"

namespace troupe {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(DType, KeepsTensorFlowsNumbers) {
  EXPECT_EQ(dtype_from_number(14), DType::kBfloat16);
  EXPECT_EQ(name_of(DType::kFloat8E4m3fn), "float8_e4m3fn");
  EXPECT_EQ(size_of(DType::kComplex128), 16);
  EXPECT_EQ(dtype_from_number(0), std::nullopt);
  EXPECT_EQ(dtype_from_number(26), std::nullopt);
}

TEST(Shape, RefusesSizesThatOverflow) {
  EXPECT_EQ(element_count({}), 1);
  EXPECT_EQ(element_count({3, 0, 5}), 0);
  EXPECT_THROW(element_count({1LL << 40, 1LL << 40}), InputError);
  EXPECT_THROW(element_count({-1}), InputError);
}

TEST(Shape, EvenPartsTileTheRange) {
  EXPECT_EQ(even_part(7, 3, 0), (Range{0, 3}));
  EXPECT_EQ(even_part(7, 3, 1), (Range{3, 5}));
  EXPECT_EQ(even_part(7, 3, 2), (Range{5, 7}));
  EXPECT_TRUE(even_part(1, 3, 2).empty());
}

TEST(Bfloat16, RoundsTiesToEvenAndKeepsNan) {
  EXPECT_EQ(Bfloat16::from(1.00390625F).to_float(), 1.0F);
  EXPECT_EQ(Bfloat16::from(1.01171875F).to_float(), 1.015625F);
  EXPECT_TRUE(std::isinf(Bfloat16::from(std::numeric_limits<float>::max()).to_float()));
  EXPECT_TRUE(std::isnan(Bfloat16::from(std::bit_cast<float>(0x7FFFFFFFU)).to_float()));
}

TEST(Random, NeighbouringStreamsAndIndicesAreUnrelated) {
  constexpr std::uint32_t kDraws = 20000;
  const RandomKey first = key_from_seed(1).fork(7);
  const RandomKey second = key_from_seed(1).fork(8);
  double across_streams = 0;
  double across_indices = 0;
  for (std::uint32_t i = 0; i < kDraws; ++i) {
    across_streams += std::popcount(first.bits(i) ^ second.bits(i));
    across_indices += std::popcount(first.bits(i) ^ first.bits(i + 1));
  }
  EXPECT_NEAR(across_streams / kDraws, 16, 0.1);
  EXPECT_NEAR(across_indices / kDraws, 16, 0.1);
}

TEST(Registry, SuggestsTheNearestName) {
  Registry<int> registry("model");
  registry.add("gpt2", "", 1);
  registry.add("llama", "", 2);
  EXPECT_EQ(registry.find("llama"), 2);
  EXPECT_THAT([&] { return registry.find("gtp2"); },
              ThrowsMessage<InputError>(HasSubstr("unknown model 'gtp2'; did you mean 'gpt2'?")));
  EXPECT_THROW(registry.add("gpt2", "", 3), Error);
}

}  // namespace
}  // namespace troupe
