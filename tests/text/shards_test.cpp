#include <gmock/gmock.h>

#include <barrier>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "data/file_patterns.h"
#include "data/text/token_cache.h"
#include "data/text/tokenize.h"
#include "data/token_stream.h"
#include "tests/support/faulty_file_system.h"
#include "tests/support/token_shards.h"
#include "tests/text/fixtures.h"

namespace troupe::data {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Operation = FaultyFileSystem::Operation;

/// Runs `work` on a thread for each rank, and returns what each was refused with.
std::vector<std::string> on_ranks(int ranks, const std::function<void(const Crew&)>& work) {
  std::barrier meeting(ranks);
  std::vector<std::string> shared(ranks);
  std::vector<std::string> refusals(ranks);
  std::vector<std::jthread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const auto all_gather = [&, rank](std::string_view bytes) {
      shared[rank] = bytes;
      meeting.arrive_and_wait();
      std::vector<std::string> all = shared;
      meeting.arrive_and_wait();
      return all;
    };
    threads[rank] = std::jthread([&, rank, all_gather] {
      refusals[rank] = refusal_of([&] { work({rank, ranks, rank + 1, all_gather}); });
    });
  }
  threads.clear();
  return refusals;
}

TokenIds tokens_in(FileSystem& fs, const std::vector<Path>& shards) {
  const TokenStream stream(fs, shards, 0);
  TokenIds tokens(stream.size());
  stream.read(0, tokens);
  return tokens;
}

std::map<std::string, std::string> shards_in(FileSystem& fs, const Path& folder) {
  std::map<std::string, std::string> shards;
  for (const Path& file : find_files(fs, {folder / "*.bin"})) {
    shards[file.filename()] = read_file(fs, file);
  }
  return shards;
}

class Shards : public testing::Test {
 protected:
  void add(const Path& name, const std::string& contents, const std::vector<std::string>& texts) {
    replace_file(fs_, files_.emplace_back(name), contents);
    for (const std::string& text : texts) {
      tokenizer_.encode(text, {}, expected_);
      expected_.push_back(kEndOfText);
    }
  }

  /// Large and small files of each kind, with documents both smaller and larger than a shard.
  void add_mixture(std::size_t size) {
    std::vector<std::string> texts;
    std::string lines;
    for (unsigned i = 0; i < 12; ++i) {
      texts.push_back(random_words(i == 5 ? size : size * i / 100, i));
      lines += "{\"text\": \"" + texts.back() + (i % 2 == 0 ? "\"}\r\n" : "\"}\n\n");
    }
    add("/a.txt", "\uFEFF" + texts[5], {texts[5]});
    add("/b.jsonl", lines, texts);
    for (unsigned i = 0; i < 4; ++i) add(fmt::format("/c{}", i), texts[i], {texts[i]});
    add("/d.jsonl.gz", gzip(lines), texts);
    add("/e.zst", zstandard(texts[5]), {texts[5]});
  }

  FinishedShards write(FileSystem& fs, const Path& folder, const Crew& crew = {}) {
    return write_shards(
        fs, files_, tokenizer_, [&](const std::string&) { return folder; }, options_, crew);
  }

  FaultyFileSystem fs_;
  Tokenizer tokenizer_ = tiny_tokenizer();
  TokenizeOptions options_{.shard_bytes = 1000};
  std::vector<Path> files_;
  TokenIds expected_;
};

TEST_F(Shards, HoldEachDocumentOnceWhereverTheyAreCut) {
  add_mixture(3000);
  for (const std::int64_t bytes : {0, 7, 64, 333, 3000}) {
    options_.shard_bytes = bytes;
    EXPECT_EQ(tokens_in(fs_, write(fs_, fmt::format("/{}", bytes)).train.files), expected_)
        << bytes;
  }
}

TEST_F(Shards, AreTheSameForAnyRanksAndThreads) {
  add_mixture(300'000);
  options_.shard_bytes = 140'000;
  EXPECT_TRUE(tokens_in(fs_, write(fs_, "/alone").train.files) == expected_);
  for (const int ranks : {2, 5}) {
    const Path folder = fmt::format("/{}", ranks);
    on_ranks(ranks, [&](const Crew& crew) { write(fs_, folder, crew); });
    EXPECT_TRUE(shards_in(fs_, folder) == shards_in(fs_, "/alone")) << ranks;
  }
}

TEST_F(Shards, RanksShareOnePackedFile) {
  const std::string text = random_words(20'000);
  add("/a.gz", gzip(text), {text});
  std::mutex mutex;
  std::map<std::thread::id, int> commits;
  fs_.before_each([&](const Operation& operation) {
    const std::scoped_lock lock(mutex);
    if (operation.name == "rename") ++commits[std::this_thread::get_id()];
  });
  on_ranks(3, [&](const Crew& crew) { write(fs_, "/out", crew); });
  EXPECT_EQ(commits.size(), 3);
  EXPECT_EQ(tokens_in(fs_, find_files(fs_, {"/out"})), expected_);
}

TEST_F(Shards, AllRanksHearOfABrokenLineAndTheMendedFileIsTaken) {
  add_mixture(3000);
  add("/z.jsonl", "\n\n{", {"he"});
  for (const auto& refusal : on_ranks(3, [&](const Crew& crew) { write(fs_, "/out", crew); })) {
    EXPECT_THAT(refusal, HasSubstr("z.jsonl\", line 3"));
  }
  EXPECT_THAT(refusal_of([&] { find_files(fs_, {"/out"}); }), HasSubstr("not fully tokenized"));
  replace_file(fs_, "/z.jsonl", R"({"text": "he"})");
  EXPECT_EQ(tokens_in(fs_, write(fs_, "/out").train.files), expected_);
  EXPECT_THAT(fs_.list("/out/.tokenize"), ElementsAre("done"));
}

TEST_F(Shards, HoldOutTheLastTokens) {
  add_mixture(3000);
  options_.eval_fraction = 0.25;
  write(fs_, "/out");
  const auto cut = expected_.end() - std::llround(0.25 * static_cast<double>(expected_.size()));
  EXPECT_EQ(tokens_in(fs_, find_files(fs_, {"/out"})), TokenIds(expected_.begin(), cut));
  EXPECT_EQ(tokens_in(fs_, find_files(fs_, {"/out"}, Split::kEval)),
            TokenIds(cut, expected_.end()));
  options_.eval_fraction = 1e-9;
  EXPECT_THAT(refusal_of([&] { write(fs_, "/few"); }), HasSubstr("too few"));
  EXPECT_THAT(refusal_of([&] { write(fs_, "/out"); }), HasSubstr("holds the shards of other"));
  make_directories(fs_, "/mine");
  write_file(fs_, "/mine/train_000000.bin", "precious");
  EXPECT_THAT(refusal_of([&] { write(fs_, "/mine"); }), HasSubstr("already holds"));
}

TEST_F(Shards, ResumeAfterACrashAtAnyPointWithoutRedoingParts) {
  add("/a.txt", random_words(3500), {});
  options_.eval_fraction = 0.3;
  std::vector<std::unique_ptr<FaultyFileSystem>> crashes;
  fs_.before_each([&](const Operation& operation) {
    if (!operation.changes_something()) return;
    using enum FaultyFileSystem::Crash;
    for (const auto crash : {kProcess, kPower, kPowerAtRandom}) {
      crashes.push_back(fs_.after_crash(crash, crashes.size()));
    }
  });
  write(fs_, "/out");
  std::set<int> parts_made;
  for (const auto& disk : crashes) {
    int parts = 0;
    disk->before_each([&](const Operation& operation) {
      parts += operation.name == "rename" && operation.target.filename().native().starts_with('0')
                   ? 1
                   : 0;
    });
    write(*disk, "/out");
    ASSERT_EQ(shards_in(*disk, "/out"), shards_in(fs_, "/out"));
    parts_made.insert(parts);
  }
  EXPECT_THAT(parts_made, ElementsAre(0, 1, 2, 3, 4));
}

TEST_F(Shards, AJobSurvivesBeingOvertakenAtAnyPoint) {
  add("/a.txt", random_words(2500), {random_words(2500)});
  for (int point = 0, passed = 1; passed > point; ++point) {
    const Path folder = fmt::format("/{}", point);
    passed = 0;
    fs_.before_each([&](const Operation& operation) {
      if (operation.path.native().starts_with(folder.native()) && passed++ == point)
        write(fs_, folder);
    });
    const FinishedShards shards = write(fs_, folder);
    fs_.before_each({});
    ASSERT_EQ(tokens_in(fs_, shards.train.files), expected_) << point;
  }
}

TEST_F(Shards, TheCacheIsFilledOnceAndIsNeverStale) {
  const auto cached = [&] { return token_files(fs_, files_, tokenizer_, "/cache", {}); };
  add("/a.txt", " the", {});
  const std::vector<Path> first = cached();
  EXPECT_THAT(tokens_in(fs_, first), ElementsAre(kThe, kEndOfText));
  fs_.before_each([](const Operation& operation) { EXPECT_FALSE(operation.changes_something()); });
  EXPECT_EQ(cached(), first);
  fs_.before_each({});
  fs_.remove(first.front());
  EXPECT_THAT(tokens_in(fs_, cached()), ElementsAre(kThe, kEndOfText));

  replace_file(fs_, "/a.txt", "hehe");
  fs_.before_each([&](const Operation& operation) {
    if (operation.name == "make_directory") replace_file(fs_, "/a.txt", "lost");
  });
  EXPECT_THAT(refusal_of(cached), HasSubstr("changed while"));
  fs_.before_each({});
  replace_file(fs_, "/a.txt", "hehe");
  EXPECT_THAT(tokens_in(fs_, cached()), ElementsAre(257, 257, kEndOfText));

  replace_file(fs_, "/a.txt", " the");
  tokenizer_ = tiny_tokenizer(other_tokenizer_json());
  EXPECT_THAT(tokens_in(fs_, cached()), ElementsAre(256, 257, kEndOfText));
}

TEST_F(Shards, BytesLeaveTextAsItIs) {
  const std::string text = "\uFEFFa\r\n\xFF";
  add("/a.txt", text, {});
  EXPECT_EQ(token_files(fs_, files_, {}, "/cache", {}), files_);
  EXPECT_FALSE(exists(fs_, "/cache"));
  add("/b.gz", gzip(text), {});
  add("/c.jsonl", R"({"text": "c"})", {});
  const std::vector<Path> shards = token_files(fs_, files_, {}, "/cache", {});
  EXPECT_EQ(tokens_in(fs_, shards), Tokenizer().encode(text + text + "c\n"));
  EXPECT_EQ(TokenFile(fs_, shards[0]).format(), TokenFile(fs_, "/a.txt").format());
}

TEST_F(Shards, OfAnotherTokenizerAreRefused) {
  add("/a.txt", " the", {});
  const std::vector<Path> shards = write(fs_, "/out").train.files;
  const auto refusal = [&](const std::vector<Path>& files, const Tokenizer& tokenizer) {
    return refusal_of([&] { token_files(fs_, files, tokenizer, "/cache", {}); });
  };
  EXPECT_EQ(refusal(shards, Tokenizer(fs_, tokenizer_beside(fs_, shards[0]).value())), "accepted");
  EXPECT_THAT(refusal(shards, tiny_tokenizer(other_tokenizer_json())),
              HasSubstr("another tokenizer"));
  EXPECT_THAT(refusal({shards[0], "/a.txt"}, tokenizer_), HasSubstr("one kind of file"));
  EXPECT_EQ(TokenFile(fs_, shards[0]).format().vocab, tokenizer_.vocab());

  write_file(fs_, "/llm.bin", token_shard<std::uint16_t>({1, 2}));
  EXPECT_EQ(refusal({"/llm.bin"}, {}), "accepted");
  EXPECT_THAT(refusal({"/llm.bin"}, tokenizer_), HasSubstr("it is a GPT-2 token shard"));
  EXPECT_THAT(refusal_of([&] { tokens_in(fs_, {shards[0], "/llm.bin"}); }),
              HasSubstr("one kind of token"));
}

TEST_F(Shards, HoldIdsBeyondSixteenBits) {
  const std::string json = replaced(tiny_tokenizer_json(), "\"added_tokens\"", "\"unread\"");
  tokenizer_ = tiny_tokenizer(replaced(json, ": 258", ": 65600"));
  add("/a.txt", "he the", {});
  EXPECT_THAT(tokens_in(fs_, write(fs_, "/out").train.files), ElementsAre(257, 65600));
}

}  // namespace
}  // namespace troupe::data
