// `troupe tokenize` as users run it, and the comparisons that need Python.
#include <gmock/gmock.h>

#include "data/file_patterns.h"
#include "data/text/token_cache.h"
#include "tests/support/process.h"
#include "tests/support/token_shards.h"
#include "tests/text/fixtures.h"

namespace troupe::data {
namespace {

using testing::HasSubstr;

class TokenizeCommand : public testing::Test {
 protected:
  std::string shards_in(const Path& folder) {
    std::string all;
    for (const Path& file : find_files(fs_, {dir_ / folder / "*.bin"})) {
      all += file.filename().native() + read_file(fs_, file);
    }
    return all;
  }

  FileSystem& fs_ = local_file_system();
  ScratchDir dir_;
  Arguments command_{"tokenize", dir_.write("tiny.json", tiny_tokenizer_json())};
};

TEST_F(TokenizeCommand, PrintsALineForEachDocument) {
  dir_.write("in/a.txt", "he the");
  dir_.write("in/b.jsonl", "{\"text\": \"\"}\n{\"text\": \"<|endoftext|>\"}");
  EXPECT_EQ(run_troupe(command_ + Arguments{dir_ / "in", "--ids"}, 2).out, "257 258\n\n259\n");
  EXPECT_THAT(run_troupe(command_ + Arguments{dir_ / "in/*.jsonl", "--ids", "--plain"}).out,
              HasSubstr("\n60 124 "));
}

TEST_F(TokenizeCommand, RefusesMistakes) {
  const Arguments command = command_ + Arguments{dir_.write("a.jsonl", "\n{")};
  const std::string out = "--out=" + (dir_ / "out").native();
  for (const auto& [arguments, message] : std::vector<std::pair<Arguments, std::string>>{
           {{}, "either --out DIR or --ids"},
           {{out, "--eval-fraction=1"}, "--eval-fraction must"},
           {{out}, "a.jsonl\", line 2: this object goes on"}}) {
    const Outcome outcome = run_troupe(command + arguments);
    EXPECT_EQ(outcome.code, 2);
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

TEST_F(TokenizeCommand, ResumesOnOtherRanksAfterAKill) {
  dir_.write("in/a.txt", random_words(2'000'000));
  const Arguments command =
      command_ + Arguments{dir_ / "in", "--shard-mb=0.01", "--eval-fraction=0.1", "--out"};
  ASSERT_EQ(run_troupe(command + Arguments{dir_ / "whole", "--threads=3"}).code, 0);
  Process first(troupe_command(command + Arguments{dir_ / "in/killed"}));
  first.await_text("tokenizing");
  first.kill_all();
  const Outcome second = run_troupe(command + Arguments{dir_ / "in/killed"}, 3);
  EXPECT_EQ(count_of(second.out, "tokens for evaluation"), 1) << second;
  EXPECT_TRUE(shards_in("in/killed") == shards_in("whole"));
}

class References : public testing::Test {
 protected:
  void SetUp() override {
    if (python_ == nullptr) GTEST_SKIP() << "TROUPE_TORCH_PYTHON names no Python with tokenizers";
  }

  void check(const Arguments& arguments) {
    const Arguments command{python_, "-B", "-m", "tests.text.reference_check", TROUPE_TEXT_PROBE};
    const Outcome outcome = Process(command + arguments, {"PYTHONPATH=" TROUPE_SOURCE_DIR}).wait();
    EXPECT_EQ(outcome.code, 0) << outcome;
    EXPECT_THAT(outcome.out, HasSubstr("agree"));
  }

  const char* python_ = std::getenv("TROUPE_TORCH_PYTHON");
};

TEST_F(References, SmallTokenizersOfEveryStyleAgree) { check({"made"}); }

TEST_F(References, ChatTemplatesAgree) { check({"chats"}); }

TEST_F(References, PublishedTokenizersAgree) {
  const char* folder = std::getenv("TROUPE_MODELS");
  if (folder == nullptr) GTEST_SKIP() << "TROUPE_MODELS names no folder of downloaded models";
  const Path models = folder;
  check({"models", models / "gpt2", models / "t5-small", models / "SmolLM2-135M-Instruct"});

  const ScratchDir dir;
  const std::vector<Path> llm_c{dir.write("a.bin", token_shard<std::uint16_t>({1, 2}))};
  FileSystem& fs = local_file_system();
  EXPECT_EQ(token_files(fs, llm_c, Tokenizer(fs, models / "gpt2"), dir.path(), {}), llm_c);
}

}  // namespace
}  // namespace troupe::data
