#include <gmock/gmock.h>

#include "core/error.h"
#include "data/dataset.h"
#include "data/file_patterns.h"
#include "data/token_stream.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/token_shards.h"

namespace troupe::data {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class DataFiles : public testing::Test {
 protected:
  TokenStream open(const std::vector<std::string>& patterns, std::int64_t vocab = 0) {
    return {fs_, find_files(fs_, patterns), vocab};
  }

  static std::vector<std::int32_t> all_of(const TokenStream& stream) {
    std::vector<std::int32_t> tokens(stream.size());
    stream.read(0, tokens);
    return tokens;
  }

  std::string refusal(const DatasetOptions& options) {
    try {
      std::ignore = Dataset(fs_, options).fingerprint();
    } catch (const InputError& error) {
      return error.what();
    }
    return "accepted";
  }

  std::string refusal(const std::string& name, const std::string& contents) {
    return refusal({.train = {dir_.write(name, contents)}, .seq_len = 4});
  }

  FileSystem& fs_ = local_file_system();
  ScratchDir dir_;
};

TEST_F(DataFiles, TextIsExactlyItsBytes) {
  const TokenStream text = open({dir_.write("a.txt", std::string("\xEF\xBB\xBFz\r\n\0\xFF", 8))});
  EXPECT_THAT(all_of(text), ElementsAre(0xEF, 0xBB, 0xBF, 'z', '\r', '\n', 0, 0xFF));
  EXPECT_EQ(text.vocab(), 256);
}

TEST_F(DataFiles, ReadsBothKindsOfShard) {
  const TokenStream gpt2 = open({dir_.write("a.bin", token_shard<std::uint16_t>({50256, 0, 7}))});
  EXPECT_THAT(all_of(gpt2), ElementsAre(50256, 0, 7));
  EXPECT_EQ(gpt2.vocab(), 50257);
  const TokenStream llama = open({dir_.write("b", token_shard<std::uint32_t>({128255, 65536}))});
  EXPECT_THAT(all_of(llama), ElementsAre(128255, 65536));
  EXPECT_EQ(llama.vocab(), 128256);
}

TEST_F(DataFiles, ListsKeepTheirOrderAndGlobsAreSorted) {
  dir_.write("y/2.txt", "d");
  dir_.write("x/2.txt", "c");
  dir_.write("x/1.txt", "b");
  dir_.write("x/.hidden.txt", "!");
  dir_.write("x/folder.txt/inner", "!");
  const std::string last = dir_.write("z", "a");
  EXPECT_THAT(all_of(open({last, dir_ / "*/*.txt"})), ElementsAre('a', 'b', 'c', 'd'));
}

TEST_F(DataFiles, ANameThatExistsIsNoPattern) {
  dir_.write("my books 1/a.txt", "!");
  dir_.write("my books [1]/ab.txt", "b");
  const std::string odd = dir_.write("my books [1]/a*.txt", "a");
  EXPECT_THAT(all_of(open({odd})), ElementsAre('a'));
  EXPECT_THAT(all_of(open({dir_ / "my books [1]/*.txt"})), ElementsAre('a', 'b'));
}

TEST_F(DataFiles, RefusesWhatIsMissing) {
  const std::string book = dir_.write("book.txt", "0123456789");
  EXPECT_THAT(refusal({.seq_len = 4}), HasSubstr("data.train: give"));
  EXPECT_THAT(refusal({.train = {dir_ / "bok.txt"}, .seq_len = 4}),
              AllOf(HasSubstr("bok.txt"), HasSubstr(book)));
  EXPECT_THAT(refusal({.train = {book}, .eval = {dir_ / "*.bin"}, .seq_len = 4}),
              AllOf(HasSubstr("data.eval: no file matches"), HasSubstr("*.bin")));
  fs_.make_directory(dir_ / "empty");
  EXPECT_THAT(refusal({.train = {dir_ / "empty"}, .seq_len = 4}), HasSubstr("has no files"));
  EXPECT_THAT(refusal({.train = {"/dev/null"}, .seq_len = 4}), HasSubstr("not a regular file"));
  EXPECT_THAT(refusal({.train = {std::string(300, 'a')}, .seq_len = 4}), HasSubstr("too long"));
}

TEST_F(DataFiles, RefusesBadFilesByName) {
  const std::string shard = token_shard<std::uint16_t>({1, 2, 3, 4, 5});
  EXPECT_EQ(refusal("a.bin", shard), "accepted");
  EXPECT_THAT(refusal("a.txt", ""), HasSubstr("a.txt\" is empty"));
  EXPECT_THAT(refusal("a.bin", token_shard<std::uint16_t>({})), HasSubstr("a.bin\" is empty"));
  EXPECT_THAT(refusal("a.bin", shard.substr(0, 1033)), HasSubstr("a.bin\" is cut short"));
  EXPECT_THAT(refusal("a.bin", shard.substr(0, 6)), HasSubstr("a.bin\" is cut short"));
  EXPECT_THAT(refusal("a.bin", shard + "xx"), HasSubstr("a.bin\" is too long"));
  EXPECT_THAT(refusal("a.bin", std::string(shard).replace(4, 1, "\2")), HasSubstr("of version 2"));
  EXPECT_THAT(refusal("a.bin", shard.substr(1024)), HasSubstr("a.bin\" lacks the header"));
  EXPECT_THAT(refusal("a.txt.gz", "0123456789"), HasSubstr("a.txt.gz\" is damaged"));
  EXPECT_THAT(refusal("a.txt.xz", "0123456789"), HasSubstr("a.txt.xz\" is neither"));
}

TEST_F(DataFiles, RefusesTooFewTokens) {
  EXPECT_EQ(refusal("a.txt", "01234"), "accepted");
  EXPECT_THAT(refusal("a.txt", "0123"), HasSubstr("a.txt\" is too short"));
  const std::string book = dir_.write("book.txt", "0123456789");
  EXPECT_THAT(refusal({.train = {book}, .eval_fraction = 0.1, .seq_len = 4}),
              HasSubstr("data.eval_fraction: "));
  EXPECT_THAT(refusal({.train = {book}, .eval_fraction = 0.6, .seq_len = 4}),
              HasSubstr("4 tokens after data.eval_fraction"));
}

TEST_F(DataFiles, HeldOutFilesOpenWithoutTheTrainingFiles) {
  const std::string text = dir_.write("a.txt", "0123456789");
  EXPECT_EQ(open_held_out(fs_, {.train = {"gone"}, .eval = {text}, .seq_len = 64})->row_count(), 1);
  EXPECT_EQ(open_held_out(fs_, {.train = {text}, .eval_fraction = 0.6, .seq_len = 2})->row_count(),
            3);
  EXPECT_EQ(open_held_out(fs_, {.train = {"gone"}, .seq_len = 2}), nullptr);
}

TEST_F(DataFiles, RefusesToMixKindsOfToken) {
  const std::string text = dir_.write("a.txt", "0123456789");
  const std::string shard = dir_.write("a.bin", token_shard<std::uint16_t>({1, 2, 3}));
  EXPECT_THAT(refusal({.train = {text, shard}, .seq_len = 4}), HasSubstr("one kind of token"));
  EXPECT_THAT(refusal({.train = {text}, .eval = {shard}, .seq_len = 4}),
              HasSubstr("one kind of token"));
}

TEST_F(DataFiles, RefusesIdsBeyondTheVocabularyAtStartAndWhenRead) {
  const std::string shard = dir_.write("a.bin", token_shard<std::uint16_t>({1, 2, 100, 3, 4}));
  EXPECT_EQ(refusal({.train = {shard}, .seq_len = 4, .vocab = 101}), "accepted");
  EXPECT_THAT(refusal({.train = {shard}, .seq_len = 4, .vocab = 100}),
              HasSubstr("a.bin\" has the id 100 as token 2, but model.vocab is 100"));
  EXPECT_THROW(all_of(open({shard}, 100)), InputError);
  EXPECT_THAT(refusal("b.bin", token_shard<std::uint32_t>({1, 2, 3, 4, 0xFFFFFFFF})),
              HasSubstr("the id 4294967295"));
}

TEST_F(DataFiles, FingerprintFollowsContentAlone) {
  const std::string whole = open({dir_.write("a.txt", "123456789")}).fingerprint();
  EXPECT_EQ(whole, "9 tokens with checksum e3069283");
  EXPECT_EQ(open({dir_.write("b", "1234"), dir_.write("c", "56789")}).fingerprint(), whole);
  EXPECT_NE(open({dir_ / "c", dir_ / "b"}).fingerprint(), whole);
  EXPECT_NE(open({dir_.write("a.txt", "123406789")}).fingerprint(), whole);
}

TEST_F(DataFiles, SampledFingerprintSeesSmallFilesAndEditsAsLongAsItsStride) {
  constexpr std::int64_t kBudget = 4096;
  const std::string large(1 << 20, 'a');
  const auto sample = [&](const std::string& first, const std::string& second) {
    return open({dir_.write("1", first), dir_.write("2", second), dir_.write("3", large)})
        .fingerprint(kBudget);
  };
  const std::string base = sample(large, "small");
  EXPECT_THAT(base, HasSubstr("sampled"));
  EXPECT_EQ(sample(large, "small"), base);
  EXPECT_NE(sample(large, "smell"), base);
  EXPECT_NE(sample(large + "a", "small"), base);
  EXPECT_NE(sample(std::string(large).replace(333333, 2049, 2049, 'b'), "small"), base);
}

TEST(SameData, AllowsOnlyAddingEvaluationData) {
  EXPECT_NO_THROW(check_same_data({"a", ""}, {"a", "b"}));
  EXPECT_THAT([] { check_same_data({"a", "b"}, {"c", "b"}); },
              testing::ThrowsMessage<InputError>(HasSubstr("data.train: a -> c")));
  EXPECT_THROW(check_same_data({"a", "b"}, {"a", "c"}), InputError);
  EXPECT_THROW(check_same_data({"a", "b"}, {"a", ""}), InputError);
}

}  // namespace
}  // namespace troupe::data
