#include "checkpoint/safetensors.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/error.h"
#include "core/host_tensor.h"
#include "tests/support/faulty_file_system.h"
#include "tests/support/scratch_dir.h"
#include "training/hub/numbers.h"
#include "training/hub/weights.h"

namespace troupe::training::hub {
namespace {

using checkpoint::open_safetensors;
using checkpoint::TensorSpec;
using testing::AllOf;
using testing::HasSubstr;

std::string file_of(const std::string& header, std::size_t data_bytes) {
  const std::uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), 8) + header + std::string(data_bytes, 1);
}

std::string entry(const std::string& name, int begin, int end, const std::string& shape = "[2]") {
  return fmt::format(R"("{}":{{"dtype":"F32","shape":{},"data_offsets":[{},{}]}})", name, shape,
                     begin, end);
}

std::string refusal(const ScratchDir& folder) {
  try {
    open_safetensors(local_file_system(), folder.path());
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Safetensors, ReadsScalarsEmptyTensorsAndAnUnpaddedHeader) {
  const ScratchDir folder;
  folder.write(
      "model.safetensors",
      file_of(fmt::format(R"({{"__metadata__":{{"a":"[["}},{},{},{}}})", entry("one", 8, 12, "[]"),
                          entry("none", 8, 8, "[0,5]"), entry("two", 0, 8)),
              12));
  const auto tensors = open_safetensors(local_file_system(), folder.path());
  ASSERT_EQ(tensors.size(), 3);
  EXPECT_EQ(tensors.at("none").shape, (Shape{0, 5}));
  EXPECT_EQ(tensors.at("one").offset, tensors.at("two").offset + 8);
}

TEST(Safetensors, RefusesAFileThatIsCutAnywhere) {
  const ScratchDir folder;
  const std::string whole = file_of("{" + entry("a", 0, 8) + "}", 8);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    folder.write("model.safetensors", whole.substr(0, size));
    EXPECT_THAT(refusal(folder), HasSubstr("model.safetensors\" is cut short")) << size;
  }
}

TEST(Safetensors, RefusesAnInconsistentFileByName) {
  const auto two = [](int begin) {
    return fmt::format("{{{},{}}}", entry("a", 0, 8), entry("b", begin, begin + 8));
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {file_of(two(12), 20), "a gap before \"b\""},
      {file_of(two(4), 12), "an overlap before \"b\""},
      {file_of(two(8), 17), "1 bytes after its last"},
      {file_of("{" + entry("a\\u001b", 0, 8, "[3]") + "}", 8),
       R"("a\x1b", which do not make F32 [3])"},
      {file_of("{" + entry("a", 0, 0, "[4294967296,4294967296]") + "}", 0), "do not make"},
      {file_of("{" + entry("a", 0, 8, "[-2]") + "}", 8), "lacks a valid"},
      {file_of(R"({"a":7})", 0), "lacks a valid"},
      {file_of(R"({"a":{"dtype":"F4","shape":[2],"data_offsets":[0,1]}})", 1), "type \"F4\""},
      {file_of(R"({"a":)", 0), "not JSON"},
      {file_of("{\"a\":" + std::string(100'000, '['), 0), "more than 64 deep"},
      {std::string(8, '\xff') + "{}", "over the limit of 4 MiB"},
      {"<!DOCTYPE html><html>Not found</html>", "is not a safetensors file"},
      {"version https://git-lfs.github.com/spec/v1\nsize 5\n", "git lfs pull"}};
  const ScratchDir folder;
  for (const auto& [contents, message] : cases) {
    folder.write("model.safetensors", contents);
    EXPECT_THAT(refusal(folder), AllOf(HasSubstr("model.safetensors"), HasSubstr(message)));
  }
}

TEST(Safetensors, AnIndexNamesOnlyFilesOfItsFolderWhichMayBeLinks) {
  const ScratchDir folder;
  const ScratchDir blobs;
  const Path blob = blobs.write("0a1b", file_of("{" + entry("a", 0, 8) + "}", 8));
  std::filesystem::create_symlink(blob, folder / "part");
  std::filesystem::create_symlink(blobs / "gone", folder / "dead");
  const auto with = [&](const std::string& places) {
    folder.write("model.safetensors.index.json", R"({"weight_map":{)" + places + "}}");
    return refusal(folder);
  };
  EXPECT_EQ(with(R"("a":"part")"), "accepted");
  for (const std::string& outside : {blob.string(), blob.lexically_relative(folder.path()).string(),
                                     std::string(".."), std::string("part\\u0000x")}) {
    EXPECT_THAT(with(R"("a":")" + outside + '"'),
                HasSubstr("not the name of a file in its folder"));
  }
  EXPECT_THAT(with(R"("a":"part","b":"part")"), HasSubstr("part\" lacks \"b\""));
  EXPECT_THAT(with(R"("b":"part")"), HasSubstr("part\" holds \"a\""));
  EXPECT_THAT(with(R"("a":"other")"), HasSubstr("other\" is missing"));
  EXPECT_THAT(with(R"("a":"dead")"), HasSubstr("leads to no file"));
}

TEST(WeightNumbers, EveryHalfIsWidenedExactlyAndEveryTieRoundsToEven) {
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16}) {
    std::vector<std::uint16_t> all(1 << 16);
    std::iota(all.begin(), all.end(), 0);
    const TensorView view{dtype, std::as_bytes(std::span(all))};
    std::vector<float> wide(all.size());
    widen(dtype, view.bytes, wide);
    std::vector<float> probes;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const auto expected = static_cast<float>(view.number(i));
      ASSERT_TRUE(wide[i] == expected || (std::isnan(wide[i]) && std::isnan(expected))) << i;
      if (!std::isfinite(wide[i]) || !std::isfinite(wide[i + 1])) continue;
      const float tie = std::midpoint(wide[i], wide[i + 1]);
      probes.insert(probes.end(),
                    {wide[i], tie, std::nextafter(tie, wide[i]), std::nextafter(tie, wide[i + 1])});
    }
    std::vector<std::byte> narrowed(2 * probes.size());
    ASSERT_TRUE(narrow(probes, dtype, narrowed));
    EXPECT_TRUE(
        narrowed ==
        HostTensor::rounded(dtype, {std::ssize(probes)}, {probes.begin(), probes.end()}).bytes);
  }
}

TEST(WeightNumbers, NarrowingTellsOfWhatDoesNotFit) {
  const auto fits = [](float value, DType dtype) {
    std::vector<std::byte> to(size_of(dtype));
    return narrow({&value, 1}, dtype, to);
  };
  EXPECT_TRUE(fits(-65519, DType::kFloat16));
  EXPECT_FALSE(fits(-65520, DType::kFloat16));
  EXPECT_FALSE(fits(1e30F, DType::kFloat16));
  EXPECT_TRUE(fits(1e30F, DType::kBfloat16));
  for (const DType dtype : {DType::kFloat32, DType::kBfloat16, DType::kFloat16}) {
    EXPECT_FALSE(fits(NAN, dtype));
  }
}

/// A model in which each element of each tensor is its own index, in files of about 1 kB.
void write_counting_model(FileSystem& fs, const Path& folder, const compute::ModelConfig& config) {
  std::vector<TensorSpec> specs;
  for (const TensorLink& link : tensor_links(config)) {
    specs.push_back({link.tensor, DType::kFloat16, link.shape()});
  }
  checkpoint::write_safetensors(fs, folder, specs, 1000, [&](std::size_t i, const auto& sink) {
    std::vector<double> numbers(element_count(specs[i].shape));
    std::iota(numbers.begin(), numbers.end(), 0);
    sink(HostTensor::rounded(DType::kFloat16, specs[i].shape, numbers).bytes);
  });
}

TEST(HubWeights, ARankGetsItsRowsOfATransposedMatrixThroughUploads) {
  FaultyFileSystem fs;
  const compute::ModelConfig gpt2{"gpt2", 1, 4, 2, 2, 16, 200, 8};
  write_counting_model(fs, "/", gpt2);
  std::vector<float> rows(8);
  std::vector<float> uploaded;
  Weights(fs, "/", gpt2)
      .read({.pieces = {{"blocks/0/qkv/weight", "", {5, 7}, rows.data()}},
             .upload =
                 [&](void* to, std::span<const std::byte> from) {
                   EXPECT_EQ(to, rows.data());
                   uploaded.resize(from.size() / sizeof(float));
                   std::memcpy(uploaded.data(), from.data(), from.size());
                 },
             .threads = 2});
  EXPECT_THAT(uploaded, testing::ElementsAre(5, 17, 29, 41, 6, 18, 30, 42));
  EXPECT_THAT(rows, testing::Each(0));
}

TEST(HubWeights, ARankReadsOnlyTheTensorsThatHoldItsRows) {
  FaultyFileSystem fs;
  const compute::ModelConfig llama{"llama", 2, 4, 2, 1, 16, 200, 8};
  write_counting_model(fs, "/", llama);
  const Weights weights(fs, "/", llama);
  std::atomic<int> reads = 0;
  fs.before_each([&](const auto& operation) { reads += operation.name == "read_at" ? 1 : 0; });
  std::vector<float> rows(8);
  weights.read({.pieces = {{"blocks/1/qkv/weight", "", {3, 5}, rows.data()}}});
  // The last row of the queries, and the first of the keys.
  EXPECT_THAT(rows, testing::ElementsAre(12, 13, 14, 15, 0, 1, 2, 3));
  EXPECT_EQ(reads, 2);
}

}  // namespace
}  // namespace troupe::training::hub
