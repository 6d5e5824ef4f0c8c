#include <algorithm>
#include <numeric>
#include <set>

#include "data/problems/problem.h"
#include "data/text/tokenize.h"
#include "tests/examples/samples.h"

namespace troupe::data {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Ids = std::vector<std::int64_t>;
using Examples = WithExamples;

Ids up_to(std::int64_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

Ids sorted(Ids ids) {
  std::ranges::sort(ids);
  return ids;
}

TokenIds counted_targets(const Batch& batch) {
  TokenIds ids;
  for (std::int64_t i = 0; i < batch.token_count(); ++i) {
    if (batch.loss_weights[i] != 0) ids.push_back(batch.targets[i]);
  }
  return ids;
}

std::string replaced(const std::string& text, std::string_view line_end) {
  std::string result;
  for (const char letter : text) result += letter == '\n' ? line_end : std::string_view(&letter, 1);
  return result;
}

TEST_F(Examples, OnlyTheCompletionCounts) {
  const Batch batch =
      whole(open({.train = {dir_.write("a.jsonl", completion("abc", "de"))}}).train());
  EXPECT_THAT(batch.tokens, ElementsAre('a', 'b', 'c', 'd'));
  EXPECT_THAT(batch.targets, ElementsAre('b', 'c', 'd', 'e'));
  EXPECT_THAT(batch.loss_weights, ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(batch.positions, ElementsAre(0, 1, 2, 3));
}

TEST_F(Examples, OnlyTheAnswersOfAChatCountEachWithItsEnd) {
  const std::string chat =
      R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "ab"},)"
      R"( {"role": "user", "content": "r"}, {"role": "assistant", "content": "c"}]})";
  DatasetOptions options{.train = {dir_.write("a.jsonl", chat)}};
  EXPECT_THAT(refusal(options), HasSubstr("chat template"));
  options.tokenizer = write_chat_tokenizer(dir_);
  EXPECT_THAT(counted_targets(whole(open(options).train())), ElementsAre('a', 'b', 257, 'c', 257));
  dir_.write("a.jsonl", completion("q", "a"));
  EXPECT_THAT(counted_targets(whole(open(options).train())), ElementsAre('a', 257));
}

TEST_F(Examples, APairFeedsTheEncoderAndTheDecoder) {
  for (const std::string& file :
       {dir_.write("a.tsv", "AB\tC\n"), dir_.write("a.jsonl", completion("AB", "C"))}) {
    const Dataset dataset = open({.train = {file}, .has_encoder = true});
    const Batch batch = whole(dataset.train());
    EXPECT_THAT(batch.source.tokens, ElementsAre('A' + 2, 'B' + 2, kEndOfSequence));
    EXPECT_THAT(batch.tokens, ElementsAre(Batch::kDecoderStart, 'C' + 2));
    EXPECT_THAT(counted_targets(batch), ElementsAre('C' + 2, kEndOfSequence));
    EXPECT_EQ(dataset.vocab(), 258);
  }
}

TEST_F(Examples, AreTheSameHoweverTheFileWasSaved) {
  for (const bool has_encoder : {false, true}) {
    const std::string name = has_encoder ? "a.tsv" : "a.jsonl";
    const std::string clean = has_encoder ? unequal_pairs(30) : unequal_completions(30);
    const auto identity = [&](const std::string& file, int threads = 1) {
      return open({.train = {file}, .has_encoder = has_encoder, .crew = {.threads = threads}})
          .fingerprint();
    };
    const Fingerprint expected = identity(dir_.write(name, clean));
    EXPECT_THAT(expected.train, HasSubstr("30 examples"));
    for (const std::string& variant :
         {"\xEF\xBB\xBF" + clean, replaced(clean, "\r\n"), replaced(clean, "\r"),
          "\n" + replaced(clean, "\n \n\n"), clean.substr(0, clean.size() - 1)}) {
      EXPECT_EQ(identity(dir_.write("caf\xC3\xA9 [1]/" + name, variant), 3), expected);
    }
    EXPECT_EQ(identity(write_gzip(dir_ / (name + ".gz"), clean)), expected);
    EXPECT_NE(identity(dir_.write(name, clean.substr(clean.find('\n')))), expected);
  }
}

TEST_F(Examples, PairsLoseOnlyTheQuotesThatASpreadsheetAdded) {
  const auto sources = [&](const std::string& lines) {
    const Dataset dataset = open(
        {.train = {dir_.write("a.tsv", lines)}, .eval = {dir_ / "a.tsv"}, .has_encoder = true});
    return text_encoder({})->decode(whole(*dataset.eval()).source.tokens);
  };
  EXPECT_EQ(sources("\"a\"\t\"x\"\n\"b\"\t\"y\"\n"), "ab");
  EXPECT_EQ(sources("\"a\"\t\"x\"\nb\ty\t\n"), R"("a"b)");
  EXPECT_EQ(sources("\"a \"\"b\"\"\"\tx\n"), R"(a "b")");
  EXPECT_EQ(sources("\"a\" or \"b\"\tx\n"), R"("a" or "b")");
  EXPECT_EQ(sources("\"a, b\"\tx\nc\ty\n"), "a, bc");
  EXPECT_EQ(sources("\"a, b\"\tx\nc\ty, z\n"), R"("a, b"c)");
}

TEST_F(Examples, AHeaderIsNoPair) {
  const auto options = [&](const std::string& lines) {
    return DatasetOptions{.train = {dir_.write("a.tsv", lines)}, .has_encoder = true};
  };
  const Fingerprint expected = open(options(unequal_pairs(5))).fingerprint();
  for (const char* header : {"source\ttarget\n", "\n\"Input_Text\"\t\"Target text\"\r\n"}) {
    EXPECT_EQ(open(options(header + unequal_pairs(5))).fingerprint(), expected);
  }
  EXPECT_EQ(open(options("source\tQuelle\nsource\ttarget\n")).summary(), "2 examples for training");
  EXPECT_THAT(refusal(options("target\tsource\na\tb\n")), HasSubstr("line 1: this header puts"));
  EXPECT_THAT(refusal(options("Report\t\n\t\nsource\ttarget\na\tb\n")),
              HasSubstr("line 3: this names the columns; remove the title"));
  EXPECT_EQ(open(options("Report\t\na\tb\n")).summary(), "2 examples for training");
  EXPECT_THAT(refusal(options("a;b\n")), HasSubstr("save it with tabs"));
}

TEST_F(Examples, TextWithOtherLineEndsIsReadAsItIsWithANote) {
  const std::string clean = unequal_pairs(30);
  const Dataset dataset = open({.train = {dir_.write("a.txt", replaced(clean, "\r\n"))}});
  EXPECT_EQ(dataset.summary(), fmt::format("{} tokens for training", clean.size() + 30));
  EXPECT_THAT(dataset.notes(), ElementsAre(HasSubstr("a.txt\" has the line ends of Windows")));
  const Dataset named = open({.train = {dir_.write("caf\xC3\xA9 [1]/a* ?.txt", clean)}});
  EXPECT_EQ(named.fingerprint(), open({.train = {dir_.write("a.txt", clean)}}).fingerprint());
  EXPECT_THAT(named.notes(), IsEmpty());
}

TEST_F(Examples, MayHaveColumnsThatAddNothing) {
  const std::string messages =
      R"("messages": [{"role": "system", "content": "s"}, {"role": "assistant", "content": "a")";
  DatasetOptions options{.train = {dir_.write("a.jsonl", "{" + messages + "}]}")},
                         .tokenizer = write_chat_tokenizer(dir_)};
  const Fingerprint expected = open(options).fingerprint();
  dir_.write("a.jsonl", R"({"id": 7, "system": "s", "tools": "[]", )" + messages +
                            R"(, "tool_calls": null, "thinking": ""}]})");
  EXPECT_EQ(open(options).fingerprint(), expected);
}

TEST_F(Examples, InAJsonFileThatIsNotLinesGetAWayToConvertThem) {
  for (const bool has_encoder : {false, true}) {
    for (const char* text : {"[\n{}\n]", "{\n\"prompt\": \"a\"}"}) {
      EXPECT_THAT(refusal({.train = {dir_.write("a.json", text)}, .has_encoder = has_encoder}),
                  HasSubstr("`jq -c"));
    }
  }
}

TEST_F(Examples, WithCharactersThatTheTokenizerLacksAreCounted) {
  const std::string tokenizer =
      dir_.write("letters.json",
                 R"({"added_tokens": [{"id": 0, "content": "<unk>", "special": true}],
          "model": {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0], ["a", -1]]}})");
  const std::string file =
      dir_.write("a.jsonl", completion("a", "aa") + completion("a", "{a}") + completion("b", "a"));
  for (const bool has_encoder : {false, true}) {
    EXPECT_THAT(open({.train = {file}, .tokenizer = tokenizer, .has_encoder = has_encoder}).notes(),
                ElementsAre(AllOf(HasSubstr("in 2 of the examples"), HasSubstr("a.jsonl\":2"))));
  }
}

TEST_F(Examples, AFolderLeavesOutWhatIsHeldOutAndWhatRunsWrote) {
  dir_.write("set/train.jsonl", unequal_completions(5));
  const std::string test = dir_.write("set/test.jsonl", unequal_completions(2));
  dir_.write("set/earlier/config.toml", "[run]");
  dir_.write("set/earlier/metrics.jsonl", "{}");
  const Dataset dataset = open({.train = {dir_ / "set/."}, .eval = {test}});
  EXPECT_EQ(dataset.summary(), "5 examples for training, 2 examples for evaluation");
  EXPECT_THAT(dataset.notes(), IsEmpty());
  EXPECT_THAT(open({.train = {dir_ / "set"}, .eval = {dir_ / "set"}}).notes(),
              ElementsAre(HasSubstr("not held out")));
}

TEST_F(Examples, AGlobLeavesOutWhatIsHeldOutUnderAnyName) {
  dir_.write("set/train.jsonl", unequal_completions(5));
  const std::string test = dir_.write("set/test.jsonl", unequal_completions(2));
  create_directory_symlink(dir_ / "set", dir_ / "link");
  const std::string all = dir_ / "set/*.jsonl";
  for (const std::string& train : {all, all + "@1", (dir_ / "link").native()}) {
    const Dataset dataset = open({.train = {train}, .eval = {test}});
    EXPECT_EQ(dataset.summary(), "5 examples for training, 2 examples for evaluation") << train;
    EXPECT_THAT(dataset.notes(), IsEmpty());
  }
  const Dataset as_before = open({.train = {all}, .eval = {test}, .unchecked = true});
  EXPECT_EQ(as_before.summary(), "7 examples for training, 2 examples for evaluation");
  EXPECT_THAT(as_before.notes(), ElementsAre(HasSubstr("not held out")));
  EXPECT_THAT(open({.train = {dir_ / "link/test.jsonl"}, .eval = {test}}).notes(),
              ElementsAre(HasSubstr("not held out")));
}

TEST_F(Examples, PicturesAndTablesAreNotTakenForText) {
  const std::string words(100, 'a');
  dir_.write("books/a.txt", words);
  const std::string picture = dir_.write("books/cover.jpg", std::string("\xFF\xD8\0", 3) + words);
  const std::string table = dir_.write("a.CSV", "\xEF\xBB\xBF\"Prompt\";x\r\n" + words);
  for (const auto& [train, fault] : {std::pair((dir_ / "books").native(), "cover.jpg\" has zero"),
                                     {dir_ / "books/*", "cover.jpg\" has zero"},
                                     {table, "CSV is not read"}}) {
    EXPECT_THAT(refusal({.train = {train}}), HasSubstr(fault));
    EXPECT_EQ(refusal({.train = {train}, .raw = true}), "accepted");
    EXPECT_EQ(refusal({.train = {train}, .unchecked = true}), "accepted");
  }
  EXPECT_EQ(refusal({.train = {picture, dir_.write("b.csv", "x,y\n" + words)}}), "accepted");
}

TEST_F(Examples, TakeTheTokenizerOfShardsAnywhereInAMixture) {
  const auto folder = [&](const std::string& /*key*/) { return dir_ / "shards"; };
  write_shards(fs_, {dir_.write("a.txt", std::string(100, 'a'))},
               Tokenizer(fs_, write_chat_tokenizer(dir_)), folder, {}, {});
  const std::string answers = dir_.write("a.jsonl", completion("q", "a"));
  EXPECT_EQ(open({.train = {answers + "@1", folder("").native() + "@1"}}).vocab(), 258);
}

TEST_F(Examples, ABrokenLineIsRefusedWithItsPlaceAndLeavesNothing) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"prompt": "a", "completion": )", ""},
      {R"({"prompt": 3, "completion": "b"})", R"("prompt" must be a string)"},
      {R"({"question": "a", "reply": 1})",
       R"(expected an object with "text", "prompt" and "completion", or "messages" that each )"
       R"(have a "role" and a "content"; this one has "question", "reply")"},
      {R"({"messages": [{"role": "user"}]})", R"("content" must be a string)"},
      {R"({"messages": [{"role": "assistant", "tool_calls": [{}]}]})", "\"tool_calls\" is not"},
      {R"({"messages": [{"role": "user"}], "tools": "[{}]"})", "\"tools\" is not"},
      {R"({"messages": [{"role": "user"}], "system": "s"})", "\"system\" is not"},
      {R"({"prompt": "a", "completion": "b", "system": "s"})", "\"system\" is not"},
      {R"({"messages": [{"reasoning_content": "r"}]})", "\"reasoning_content\" is not"},
      {completion("a", "\xE9"), ""},
      {std::string(100'000, '['), ""}};
  const std::string tokenizer = write_chat_tokenizer(dir_);
  for (const auto& [line, fault] : cases) {
    const std::string file = dir_.write("a.jsonl", unequal_completions(2) + "\r\n" + line + "\n[");
    EXPECT_THAT(refusal({.train = {file}, .tokenizer = tokenizer, .crew = {.threads = 2}}),
                HasSubstr("a.jsonl\", line 4: " + fault));
  }
  for (const char* line : {"a b", "a\tb\tc"}) {
    EXPECT_THAT(
        refusal({.train = {dir_.write("a.tsv", unequal_pairs(2) + line)}, .has_encoder = true}),
        HasSubstr("a.tsv\", line 3: expected a source, one tab and a target"));
  }
  EXPECT_FALSE(exists(fs_, dir_ / "run"));
}

TEST_F(Examples, AnIdBeyondTheVocabularyIsRefusedByName) {
  const std::string file = dir_.write("a.jsonl", completion("A", "B") + completion("A", "z"));
  EXPECT_EQ(refusal({.train = {file}, .vocab = 123}), "accepted");
  EXPECT_THAT(refusal({.train = {file}, .vocab = 122}),
              HasSubstr("a.jsonl\", line 2: it has the id 122, but model.vocab is 122"));
}

TEST_F(Examples, OfTheWrongKindAreRefused) {
  const std::string text = dir_.write("a.txt", std::string(100, 'a'));
  const std::string pairs = dir_.write("a.tsv", unequal_pairs(20));
  EXPECT_THAT(refusal({.train = {text}, .has_encoder = true}), HasSubstr("learns from pairs"));
  EXPECT_THAT(refusal({.train = {pairs}}), HasSubstr("for a model with an encoder"));
  EXPECT_EQ(refusal({.train = {pairs}, .raw = true}), "accepted");
  EXPECT_THAT(refusal({.train = {pairs}, .raw = true, .has_encoder = true}), HasSubstr("data.raw"));
  EXPECT_THAT(refusal({.train = {fixture("identity.tfrecord.gz")}}), HasSubstr("with an encoder"));
  EXPECT_THAT(refusal({.problem = "algorithmic_shift_decimal40"}), HasSubstr("with an encoder"));
  EXPECT_THAT(refusal({.train = {text}, .batch_tokens = 9}), HasSubstr("is for examples"));
  EXPECT_THAT(refusal({.train = {text, dir_.write("a.jsonl", completion("a", "b"))}}),
              HasSubstr("with weights"));
  EXPECT_THAT(refusal({.train = {dir_.write("a.jsonl", "\n")}}), HasSubstr("is empty"));
}

TEST_F(Examples, AreCachedOnceAndAgainIfTheCacheIsDamaged) {
  const DatasetOptions options{.train = {dir_.write("a.jsonl", unequal_completions(9))}};
  const TokenIds tokens = whole(open(options).train()).tokens;
  ASSERT_EQ(fs_.list(cache_).size(), 1);
  const Path cached = cache_ / fs_.list(cache_).front();
  fs_.link(cached, dir_ / "first");
  open(options);
  EXPECT_TRUE(std::filesystem::equivalent(cached, dir_ / "first"));

  const std::string whole_file = read_file(fs_, cached);
  for (const std::string& damaged : {whole_file.substr(0, 100), "x" + whole_file.substr(1)}) {
    dir_.write(cached, damaged);
    EXPECT_EQ(whole(open(options).train()).tokens, tokens);
  }
}

TEST_F(Examples, ArePackedTightlyEachOnceAnEpoch) {
  const Dataset dataset = open({.train = {dir_.write("a.jsonl", unequal_completions(500))}});
  const std::int64_t rows = dataset.train().row_count();
  const Batch epoch = dataset.train().read(rows, {0, rows});
  EXPECT_EQ(sorted(epoch.example_ids), up_to(500));
  EXPECT_EQ(std::ranges::count(epoch.positions, 0), 500);
  EXPECT_GT(epoch.token_count(), rows * 64 * 95 / 100);
  for (std::int64_t row = 0; row < rows; ++row) {
    EXPECT_LE(dataset.train().read(row, {0, 1}).token_count(), 64);
  }
  EXPECT_NE(whole(dataset.train()).example_ids, epoch.example_ids);
}

TEST_F(Examples, ThatAreTooLongAreCountedAndEvaluatedIfTheModelCan) {
  const std::string lines = completion("ab", "c") + completion("abcdef", "g") +
                            completion("abcdefghij", "k") + completion("ab", "");
  const Dataset dataset = open({.train = {dir_.write("a.jsonl", lines)},
                                .eval = {dir_.write("b.jsonl", lines)},
                                .seq_len = 4,
                                .context = 8});
  EXPECT_EQ(sorted(whole(dataset.train()).example_ids), (Ids{0, 3}));
  EXPECT_EQ(sorted(whole(*dataset.eval()).example_ids), (Ids{0, 1}));
  EXPECT_THAT(dataset.notes(),
              ElementsAre(AllOf(HasSubstr("data.train: 2 of 4 examples"), HasSubstr("needs 10")),
                          HasSubstr("without an answer"),
                          AllOf(HasSubstr("data.eval: 1 of 4"), HasSubstr("model.context = 8")),
                          HasSubstr("without an answer")));
  EXPECT_THAT(refusal({.train = {dir_.write("a.jsonl", completion("abc", "d"))}, .seq_len = 2}),
              HasSubstr("1 of 1 example"));
}

TEST_F(Examples, AFractionIsHeldOutFromTheEnd) {
  DatasetOptions options{
      .train = {dir_.write("a.jsonl", completion("q", "a") + completion("q", "b"))},
      .eval_fraction = 0.5};
  EXPECT_THAT(counted_targets(whole(open(options).train())), ElementsAre('a'));
  EXPECT_THAT(counted_targets(whole(*open(options).eval())), ElementsAre('b'));
  options.eval_fraction = 0.1;
  EXPECT_THAT(refusal(options), HasSubstr("leaves no example"));
}

TEST_F(Examples, BatchesByTokensAreOfLikeLengthAndSplitEvenly) {
  constexpr std::int64_t kTokens = 200;
  const Dataset dataset = open({.train = {dir_.write("a.tsv", unequal_pairs(400))},
                                .has_encoder = true,
                                .batch_tokens = kTokens});
  Ids seen;
  for (std::int64_t at = 0; at < dataset.train().row_count(); at += kTokens) {
    const Batch batch = dataset.train().read(at, {0, kTokens});
    EXPECT_LE(std::max(batch.token_count(), batch.source.token_count()), kTokens);
    std::set<int> lengths;
    for (std::int64_t s = 0; s < batch.segment_count(); ++s) {
      lengths.insert(
          std::max(batch.segment_offsets[s + 1] - batch.segment_offsets[s],
                   batch.source.segment_offsets[s + 1] - batch.source.segment_offsets[s]));
    }
    EXPECT_LE(*lengths.rbegin(), std::max(8, *lengths.begin() * 11 / 10));

    Batch joined;
    for (int rank = 0; rank < 3; ++rank) {
      const Batch part = dataset.train().read(at, even_part(kTokens, 3, rank));
      EXPECT_EQ(part.first_token, joined.token_count());
      EXPECT_EQ(part.source.first_token, joined.source.token_count());
      EXPECT_NEAR(part.segment_count() * 3, batch.segment_count(), 5);
      std::ranges::copy(part.tokens, std::back_inserter(joined.tokens));
      std::ranges::copy(part.source.tokens, std::back_inserter(joined.source.tokens));
    }
    EXPECT_EQ(joined.source.tokens, batch.source.tokens);
    std::ranges::copy(batch.example_ids, std::back_inserter(seen));
  }
  EXPECT_EQ(sorted(seen), up_to(400));
}

TEST_F(Examples, AMixtureKeepsItsSharesAndEachPartItsEpochs) {
  const std::string text = dir_.write("a@b.txt", std::string(10 * 8 + 1, 'a'));
  const std::string chats =
      dir_.write("b.jsonl", completion("qqqqq", "b") + completion("qqqqq", "c"));
  const Dataset dataset = open({.train = {text + "@0.75", chats + "@0.25"}, .seq_len = 8});
  const Ids ids = dataset.train().read(1LL << 40, {0, 40}).example_ids;
  EXPECT_EQ(std::ranges::count_if(ids, [](std::int64_t id) { return id >= 10; }), 10);
  const Ids first = dataset.train().read(0, {0, 40}).example_ids;
  for (std::int64_t id = 0; id < 12; ++id)
    EXPECT_EQ(std::ranges::count(first, id), id < 10 ? 3 : 5);
  EXPECT_EQ(dataset.summary(), "81 tokens and 2 examples for training");

  EXPECT_NE(open({.train = {text + "@1", chats + "@1"}, .seq_len = 8}).fingerprint(),
            dataset.fingerprint());
  EXPECT_THAT(refusal({.train = {text + "@1", chats}}), HasSubstr("every entry needs its @WEIGHT"));
  EXPECT_THAT(refusal({.train = {text + "@0"}}), HasSubstr("above 0"));
  EXPECT_THAT(open({.train = {dir_.write("a@2", "abc")}, .seq_len = 2}).notes(), IsEmpty());
}

TEST_F(Examples, AnEvaluationThatIsCutShortSeesEveryPartOfAMixture) {
  const std::string text = dir_.write("a.txt", std::string(402, 'a'));
  const Dataset dataset =
      open({.train = {text + "@1", text + "@1"}, .eval_fraction = 0.5, .seq_len = 4});
  EXPECT_EQ(sorted(whole(*dataset.eval()).example_ids), up_to(100));
  const Ids first = dataset.eval()->read(0, {0, 40}).example_ids;
  EXPECT_NEAR(std::ranges::count_if(first, [](std::int64_t id) { return id < 50; }), 20, 8);
}

// A saved position means nothing if a later release groups differently.
TEST_F(Examples, KeepTheirOrderBetweenReleases) {
  const std::string file = dir_.write("a.jsonl", unequal_completions(40));
  EXPECT_THAT(open({.train = {file + "@2", file + "@1"}, .seq_len = 32})
                  .train()
                  .read(50, {0, 3})
                  .example_ids,
              ElementsAre(15, 38, 29, 12, 79, 41, 53));
  EXPECT_THAT(
      open({.train = {file}, .batch_tokens = 60}).train().read(60 * 50, {0, 60}).example_ids,
      ElementsAre(7, 5, 9));
}

}  // namespace
}  // namespace troupe::data
