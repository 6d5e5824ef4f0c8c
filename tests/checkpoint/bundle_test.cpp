#include <gmock/gmock.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "checkpoint/bundle/merge.h"
#include "checkpoint/bundle/reader.h"
#include "checkpoint/bundle/writer.h"
#include "checkpoint/object_graph.h"
#include "core/checksum.h"
#include "tests/checkpoint/sample_run.h"
#include "tests/support/faulty_file_system.h"
#include "tests/support/scratch_dir.h"

namespace troupe::checkpoint {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Tensors = std::vector<std::pair<std::string, HostTensor>>;

HostTensor counting(const Shape& shape) {
  std::vector<int> values(static_cast<std::size_t>(element_count(shape)));
  std::iota(values.begin(), values.end(), 0);
  return HostTensor::of(DType::kInt32, shape, values);
}

class Bundles : public testing::Test {
 protected:
  void write(const Path& prefix, const Tensors& tensors) {
    BundleWriter writer(fs_, prefix);
    for (const auto& [name, tensor] : tensors) writer.add(name, tensor);
    writer.finish();
  }

  void write_rows(const Path& prefix, const Shape& shape, Range rows) {
    BundleWriter writer(fs_, prefix);
    const Slice slice = row_slice(shape, rows);
    writer.add_slice("t", shape, slice, counting(slice_shape(slice, shape)));
    writer.finish();
  }

  void merge(const std::vector<Path>& inputs, const Path& to, const MergeOptions& options = {}) {
    merge_bundles(fs_, inputs, to, options);
  }

  /// The merge's complaint, after which nothing may have changed.
  std::string refusal(const std::vector<Path>& inputs, const MergeOptions& options = {}) {
    const auto before = tree_of(fs_, "/");
    std::string message = error_of<Error>([&] { merge(inputs, "out/ckpt", options); });
    EXPECT_EQ(tree_of(fs_, "/"), before);
    return message;
  }

  void merge_two_workers(bool delete_old_dirs) {
    const Tensors tensors{
        {"tensor0", HostTensor::of(DType::kFloat32, {10}, std::vector<float>(10))},
        {"tensor1", HostTensor::of(DType::kInt64, {1, 16, 18}, std::vector<std::int64_t>(288, 1))},
        {"tensor2", HostTensor::of<char>(DType::kBool, {}, {1})}};
    write("worker0/ckpt0", {tensors[0]});
    write("worker1/ckpt1", {tensors[1], tensors[2]});
    merge({"worker0/ckpt0", "worker1/ckpt1"}, "merged/ckpt", {.delete_old_dirs = delete_old_dirs});
    const BundleReader reader(fs_, "merged/ckpt");
    for (const auto& [name, tensor] : tensors) EXPECT_TRUE(reader.read(name) == tensor) << name;
  }

  FaultyFileSystem fs_;
};

TEST(Checksum, HasTheKnownValuesAndCanBeStreamed) {
  EXPECT_EQ(crc32c("123456789"), 0xE3069283U);
  EXPECT_EQ(crc32c("6789", crc32c("12345")), 0xE3069283U);
  EXPECT_EQ(masked_crc(crc32c("123456789")), 0xC78AB0E5U);
}

TEST(TensorView, DecodesNarrowFloats) {
  const auto text = [](DType dtype, std::uint16_t bits) {
    return HostTensor::of<std::uint16_t>(dtype, {}, {bits}).view().number_text(0);
  };
  EXPECT_EQ(text(DType::kFloat16, 0x7BFF), "65504");
  EXPECT_EQ(text(DType::kFloat16, 0x0001), "5.9604645e-08");
  EXPECT_EQ(text(DType::kFloat8E5m2, 0xFC), "-inf");
  EXPECT_EQ(text(DType::kFloat8E5m2, 0x7B), "57344");
  EXPECT_EQ(text(DType::kFloat8E4m3fn, 0x7E), "448");
  EXPECT_EQ(text(DType::kFloat8E4m3fn, 0x78), "256");
  EXPECT_EQ(text(DType::kFloat8E4m3fn, 0xFF), "nan");
}

TEST(HostTensor, RoundsToEveryNarrowFloat) {
  for (const DType dtype :
       {DType::kBfloat16, DType::kFloat16, DType::kFloat8E5m2, DType::kFloat8E4m3fn}) {
    const auto number = [&](int bits) {
      return HostTensor::of<int>(dtype, {}, {bits}).view().number(0);
    };
    const auto rounded = [&](double value) {
      return HostTensor::rounded(dtype, {}, {value}).view().number(0);
    };
    for (int bits = 0; std::isfinite(number(bits + 1)); ++bits) {
      ASSERT_EQ(rounded(-number(bits + 1)), -number(bits + 1));
      ASSERT_EQ(rounded((number(bits) + number(bits + 1)) / 2), number(bits + bits % 2));
    }
    EXPECT_TRUE(std::isnan(rounded(NAN)));
    EXPECT_FALSE(std::isfinite(rounded(1e39)));
  }
}

TEST(Slices, HaveTensorFlowsKeys) {
  using std::string_literals::operator""s;
  EXPECT_EQ(slice_key("e", {{0, 30}, {}}), "\0e\0\1\1\2\x80\x9E\x80\x7F"s);
  EXPECT_EQ(slice_key("\0\xFF"s, {{64, 8192}}), "\0\0\xFF\xFF\0\0\1\1\1\xC0\x40\xE0\x20\0"s);
  EXPECT_EQ(slice_key("", {{63, 1LL << 62}}), "\0\0\1\1\1\xBF\xFF\xC0\x40\0\0\0\0\0\0\0"s);
  for (const char* bad : {"", "1", "1,", "-1,2", "1,2:", "1,2,3"}) {
    EXPECT_THROW(parse_slice(bad), InputError) << bad;
  }
}

TEST_F(Bundles, HoldEveryTypeAsAMatrixAScalarAndEmpty) {
  Tensors tensors;
  for (int number = 1; dtype_from_number(number); ++number) {
    const DType dtype = *dtype_from_number(number);
    if (dtype == DType::kResource) continue;
    for (const Shape& shape : {Shape{2, 3}, Shape{}, Shape{4, 0}}) {
      HostTensor tensor{dtype, shape};
      for (std::int64_t index = 0; index < element_count(shape); ++index) {
        tensor.bytes.insert(tensor.bytes.end(), size_of(dtype), static_cast<std::byte>(index + 1));
        if (size_of(dtype) == 0) tensor.strings.emplace_back(index * 100, '\xFF');
      }
      tensors.emplace_back(std::string(name_of(dtype)) + troupe::to_string(shape), tensor);
    }
  }
  write("ckpt", tensors);
  const BundleReader reader(fs_, "ckpt");
  EXPECT_EQ(reader.names().size(), 24 * 3);
  for (const auto& [name, tensor] : tensors) EXPECT_TRUE(reader.read(name) == tensor) << name;
  EXPECT_THAT(reader.read("string[2, 3]", {{1, 1}, {0, 1}}).strings,
              ElementsAre(std::string(300, '\xFF')));
}

/// The elements of `counting({5, 4, 6})` in a box, found one by one.
HostTensor box_of(const Slice& box) {
  std::vector<int> values;
  for (int index = 0; index < 120; ++index) {
    const std::array place{index / 24, index / 6 % 4, index % 6};
    if (std::ranges::equal(place, box, [](int at, const Extent& extent) {
          return at >= extent.start && at < extent.start + extent.length;
        })) {
      values.push_back(index);
    }
  }
  return HostTensor::of(DType::kInt32, {box[0].length, box[1].length, box[2].length}, values);
}

TEST_F(Bundles, GiveAnyBoxHoweverTheyWereSliced) {
  const Shape shape{5, 4, 6};
  BundleWriter writer(fs_, "ckpt");
  writer.add("plain", counting(shape));
  for (const char* text : {"0,2:0,4:0,6", "2,3:0,1:0,6", "2,3:1,3:0,2", "2,3:1,3:2,4"}) {
    writer.add_slice("sliced", shape, parse_slice(text), box_of(parse_slice(text)));
  }
  writer.finish();

  const BundleReader reader(fs_, "ckpt");
  std::mt19937 random(1);
  for (int round = 0; round < 150; ++round) {
    Slice box;
    for (const std::int64_t size : shape) {
      const auto start = static_cast<std::int64_t>(random() % 2 == 0 ? 0 : random() % size);
      box.push_back({start, size - start - static_cast<std::int64_t>(random() % 2)});
    }
    ASSERT_TRUE(reader.read("plain", box) == box_of(box)) << to_string(box);
    ASSERT_TRUE(reader.read("sliced", box) == box_of(box)) << to_string(box);
  }
}

TEST_F(Bundles, RefuseWhatMakesNoSense) {
  write_rows("gap/ckpt", {4, 2}, {0, 3});
  const BundleReader reader(fs_, "gap/ckpt");
  EXPECT_TRUE(reader.read("t", {{0, 3}, {}}) == counting({3, 2}));
  EXPECT_THAT(error_of<InputError>([&] { std::ignore = reader.read("t"); }), HasSubstr("gap"));
  EXPECT_THAT(error_of<InputError>([&] { std::ignore = reader.read("T"); }), HasSubstr("mean 't'"));
  EXPECT_THROW(std::ignore = reader.read("t", {{3, 2}, {}}), InputError);
  EXPECT_THAT(error_of<InputError>([&] { read_graph(reader); }), HasSubstr("no object graph"));

  // As many elements as the tensor has, but one row twice.
  write_rows("more/ckpt", {4, 2}, {2, 3});
  merge({"gap/ckpt", "more/ckpt"}, "overlap/ckpt");
  EXPECT_THROW(std::ignore = BundleReader(fs_, "overlap/ckpt").read("t"), InputError);

  EXPECT_THROW(write("twice", {{"a", counting({})}, {"a", counting({})}}), InputError);
  EXPECT_THROW(write("short", {{"a", HostTensor{DType::kInt32, {2}}}}), InputError);
  EXPECT_THROW(write("overlap/ckpt", {{"a", counting({})}}), InputError);
}

TEST_F(Bundles, VerifyAWholeSliceToReadPartOfIt) {
  write("ckpt", {{"t", counting({300000})}});
  std::string data = read_file(fs_, "ckpt.data-00000-of-00001");
  data.back() ^= 1;
  replace_file(fs_, "ckpt.data-00000-of-00001", data);
  EXPECT_EQ(
      error_of<DamageError>([&] { std::ignore = BundleReader(fs_, "ckpt").read("t", {{0, 1}}); }),
      "ckpt.data-00000-of-00001 is damaged: a checksum is wrong (reading 't')");
}

TEST(LargeBundles, HoldATensorOver4GiB) {
  constexpr std::int64_t kCount = (std::int64_t{1} << 29) + 3;
  const ScratchDir scratch;
  if (std::filesystem::space(scratch.path()).available < kCount * 16) {
    GTEST_SKIP() << "it needs 8 GiB free in " << scratch.path();
  }
  BundleWriter writer(local_file_system(), scratch / "ckpt");
  writer.add_slice("huge", DType::kInt64, {kCount}, {{}},
                   [](std::span<std::byte> to, std::int64_t offset) {
                     std::memset(to.data(), static_cast<int>(offset >> 30) + 1, to.size());
                   });
  writer.add("after", counting({3}));
  writer.finish();

  const BundleReader reader(local_file_system(), scratch / "ckpt");
  EXPECT_EQ(reader.entry("after").offset, kCount * 8);
  EXPECT_TRUE(reader.read("after") == counting({3}));
  EXPECT_TRUE(
      reader.read("huge", {{kCount - 4, 2}}) ==
      HostTensor::of<std::int64_t>(DType::kInt64, {2}, {0x0404040404040404, 0x0505050505050505}));
}

TEST_F(Bundles, MergeAndDeleteOldDirectories) {
  merge_two_workers(true);
  EXPECT_THAT(fs_.list("/"), ElementsAre("merged"));
}

TEST_F(Bundles, MergeAndKeepOldDirectories) {
  merge_two_workers(false);
  EXPECT_THAT(fs_.list("/"), ElementsAre("merged", "worker0", "worker1"));
  EXPECT_TRUE(fs_.list("worker0").empty());
}

TEST_F(Bundles, MergeSparesADirectoryWithOtherFiles) {
  make_directories(fs_, "worker1");
  write_file(fs_, "worker1/notes", "mine");
  merge_two_workers(true);
  EXPECT_THAT(fs_.list("worker1"), ElementsAre("notes"));
}

TEST_F(Bundles, MergeNeverTouchesTheData) {
  write_rows("a/ckpt", {4, 2}, {0, 3});
  write_rows("b/ckpt", {4, 2}, {3, 4});
  fs_.before_each([](const FaultyFileSystem::Operation& operation) {
    if (operation.name != "open" && operation.name != "map" && operation.name != "create") return;
    EXPECT_THAT(operation.path.string(), HasSubstr(".index"));
  });
  merge({"a/ckpt", "b/ckpt"}, "out/ckpt");
}

TEST_F(Bundles, MergeCopiesWhereItCannotLink) {
  fs_.before_each([](const FaultyFileSystem::Operation& operation) {
    if (operation.name == "link") FaultyFileSystem::fail(operation, EXDEV);
  });
  merge_two_workers(true);
}

TEST_F(Bundles, MergeManyShardsInStages) {
  std::array<std::vector<Path>, 2> halves;
  for (int row = 0; row < 140; ++row) {
    write_rows(halves.at(row % 2).emplace_back("in" + std::to_string(row)), {140, 2},
               {row, row + 1});
  }
  merge(halves[0], "even");
  merge(halves[1], "odd");
  merge({"odd", "even"}, "all", {.require_whole = true});
  const BundleReader reader(fs_, "all");
  EXPECT_EQ(reader.shard_count(), 140);
  EXPECT_EQ(reader.verify(4), 140 * 8);
  EXPECT_EQ(fs_.list("/").size(), 141);
}

TEST_F(Bundles, MergeSkipsMissingInputsOnlyIfAllowed) {
  write("a/ckpt", {{"t", counting({2})}});
  EXPECT_THAT(refusal({"a/ckpt", "b/ckpt"}), HasSubstr("b/ckpt.index is missing"));
  EXPECT_THAT(refusal({"b/ckpt"}, {.allow_missing = true}), HasSubstr("none of the inputs"));
  merge({"b/ckpt", "a/ckpt"}, "out/ckpt", {.allow_missing = true});
  EXPECT_THAT(BundleReader(fs_, "out/ckpt").names(), ElementsAre("t"));
}

TEST_F(Bundles, ARefusedMergeChangesNothing) {
  write("whole", {{"t", counting({4, 2})}});
  write_rows("top", {4, 2}, {0, 2});
  write_rows("top_again", {4, 2}, {0, 2});
  write_rows("wider", {4, 3}, {2, 4});
  write("cut", {{"u", counting({4})}});
  replace_file(fs_, "cut.data-00000-of-00001", "1234");
  EXPECT_THAT(refusal({"whole", "top"}), HasSubstr("'t' is in top and in an earlier"));
  EXPECT_THAT(refusal({"top", "top_again"}), HasSubstr("'t' is in top_again"));
  EXPECT_THAT(refusal({"top", "./top"}), HasSubstr("given twice"));
  EXPECT_THAT(refusal({"top", "wider"}), HasSubstr("int32 [4, 3] in wider, but int32 [4, 2]"));
  EXPECT_THAT(refusal({"top", "cut"}), HasSubstr("cut.data-00000-of-00001 is cut short"));
  EXPECT_THAT(refusal({"top"}, {.require_whole = true}), HasSubstr("leave a gap"));
  write("out/ckpt", {{"precious", counting({1})}});
  EXPECT_THAT(refusal({"whole"}), HasSubstr("already exists"));
}

// TensorFlow's merge reports success and leaves an unreadable bundle in the next two cases.
TEST_F(Bundles, MergeAnInputWithoutTensors) {
  write("a/ckpt", {});
  write("b/ckpt", {{"t", counting({2})}});
  write("c/ckpt", {});
  write("d/ckpt", {});
  merge({"a/ckpt", "b/ckpt"}, "out/ckpt");
  EXPECT_THAT(fs_.list("out"), ElementsAre("ckpt.data-00000-of-00001", "ckpt.index"));
  EXPECT_TRUE(BundleReader(fs_, "out/ckpt").read("t") == counting({2}));
  merge({"c/ckpt", "d/ckpt"}, "empty/ckpt");
  EXPECT_TRUE(BundleReader(fs_, "empty/ckpt").names().empty());
  EXPECT_THAT(fs_.list("/"), ElementsAre("empty", "out"));
}

TEST_F(Bundles, MergeIntoOneOfTheInputs) {
  write("a/ckpt", {});
  write("b/ckpt", {{"t", counting({2})}});
  write("c/ckpt", {{"u", counting({3})}});
  merge({"a/ckpt", "b/ckpt"}, "a/ckpt");
  merge({"c/ckpt", "a/ckpt"}, "./a/ckpt");
  merge({"a/ckpt"}, "a/ckpt");
  const BundleReader reader(fs_, "a/ckpt");
  EXPECT_TRUE(reader.read("t") == counting({2}));
  EXPECT_TRUE(reader.read("u") == counting({3}));
  EXPECT_EQ(tree_of(fs_, "/").size(), 4);
}

}  // namespace
}  // namespace troupe::checkpoint
