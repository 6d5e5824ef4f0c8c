#include <gmock/gmock.h>
#include <unistd.h>

#include "data/file_patterns.h"
#include "data/text/file_format.h"
#include "data/text/line_reader.h"
#include "data/text/tokenize.h"
#include "tests/support/scratch_dir.h"
#include "tests/text/fixtures.h"

namespace troupe::data {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using namespace std::string_literals;  // NOLINT(google-build-using-namespace)

class Reading : public testing::Test {
 protected:
  std::string lines(const Path& name, std::string_view contents) {
    std::string all;
    LineReader reader(fs_, dir_.write(name, contents));
    while (const auto line = reader.next()) all += fmt::format("{}:{} ", line->number, line->text);
    return all;
  }

  std::string ids(const Path& name, std::string_view contents) {
    std::string text;
    write_ids(fs_, {dir_.write(name, contents)}, tokenizer_, false, 2,
              [&](std::string_view part) { text += part; });
    return text;
  }

  std::string line_of_ids(std::string_view text) {
    return fmt::format("{}\n", fmt::join(tokenizer_.encode(text), " "));
  }

  /// Both readers of JSON Lines must give `message`.
  void expect_refused(const Path& name, const std::string& contents, const std::string& message) {
    EXPECT_THAT(refusal_of([&] { lines(name, contents); }), HasSubstr(message));
    EXPECT_THAT(refusal_of([&] { ids(name, contents); }), HasSubstr(message));
  }

  FileSystem& fs_ = local_file_system();
  ScratchDir dir_;
  Tokenizer tokenizer_ = tiny_tokenizer();
};

TEST_F(Reading, LinesAreTheSameHoweverTheFileWasSaved) {
  for (const std::string text :
       {"a\n\n \t\nb\tc\n", "\uFEFFa\r\n\r\n\r\nb\tc", "a\r\r\rb\tc\r\r"}) {
    EXPECT_EQ(lines("a.tsv", text), "1:a 4:b\tc ");
    EXPECT_EQ(lines("a.tsv.gz", gzip(text.substr(0, 5)) + gzip(text.substr(5))), "1:a 4:b\tc ");
    EXPECT_EQ(lines("a", zstandard(text.substr(0, 5)) + zstandard(text.substr(5))), "1:a 4:b\tc ");
  }
  const std::string wide(65535, 'x');
  EXPECT_EQ(lines("a.tsv", wide + "\r\n" + wide + wide), "1:" + wide + " 2:" + wide + wide + " ");
}

TEST_F(Reading, ALineFromAPipeComesAsSoonAsItEnds) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  LineReader reader(fs_, fmt::format("/dev/fd/{}", ends[0]));
  ASSERT_EQ(write(ends[1], "a\r", 2), 2);
  EXPECT_EQ(reader.next()->text, "a");
  ASSERT_EQ(write(ends[1], "\nb", 2), 2);
  close(ends[1]);
  EXPECT_EQ(reader.next()->number, 2);
  EXPECT_FALSE(reader.next());
  close(ends[0]);
}

TEST_F(Reading, DocumentsAreTheSameHoweverTheFileWasSaved) {
  const std::string first = R"({"id": {"text": 1}, "text": " the\n"})";
  const std::string second = R"({"text": "\u0068e"})";
  for (const char* form : {"{}\n{}\n", "{}\r{}", "\uFEFF\r\n{}\r\n \r\n{}\r\n\r\n"}) {
    const std::string text = fmt::format(fmt::runtime(form), first, second);
    EXPECT_EQ(ids("a.jsonl", text), "258 10\n257\n");
    EXPECT_EQ(ids("A.JSON.GZ", gzip(text)), "258 10\n257\n");
  }
  EXPECT_EQ(ids("a.txt", "\uFEFFhe\r\n"), "257 13 10\n");
  tokenizer_ = Tokenizer();
  EXPECT_EQ(ids("a.txt", "\uFEFF\xFF\r\n"), "239 187 191 255 13 10\n");
}

TEST_F(Reading, LongLinesAreStreamedToTheSameIds) {
  const std::string text = random_words(400'000);
  EXPECT_TRUE(ids("a.txt", text) == line_of_ids(text));

  std::string escaped;
  std::string meant;
  for (unsigned seed = 0; escaped.size() < 700'000; ++seed) {
    escaped += random_words(1, seed) + R"(\ud83d\ude00\\\"\n)";
    meant += random_words(1, seed) + "😀\\\"\n";
  }
  const std::string small = "{\"text\": \"he\"}\r\n";
  const std::string line =
      R"({"a": {"text": "x"}, "b\"text": "y", "text" : ")" + escaped + "\"}\r\n";
  EXPECT_TRUE(ids("a.jsonl", small + line + small) == "257\n" + line_of_ids(meant) + "257\n");
  EXPECT_EQ(ids("a.jsonl", R"({"other": ")" + escaped + R"(", "t\u0065xt": "he"})"), "257\n");
  for (const std::string& broken : {line.substr(0, 400'001), replaced(line, "\"}\r", "\"\r")}) {
    EXPECT_THAT(refusal_of([&] { ids("a.jsonl", small + broken); }), HasSubstr("line 2: not JSON"));
  }
}

TEST_F(Reading, RefusesBadTextWithItsPlace) {
  const std::string good = "{\"text\": \"a\"}\r\n\n";
  expect_refused("a.jsonl", good + "{\"text\": \"caf\xE9\"}", "a.jsonl\", line 3: the byte 0xE9");
  expect_refused("a.txt", random_words(200'000) + "\n\n\xC0\x80", "a.txt\", line 3: the byte 0xC0");
  expect_refused("a.jsonl", "\xFF\xFE{\0\"\0"s, "UTF-16");
  expect_refused("a.txt", "\0a\0b\0\n"s, "UTF-16");
  for (const auto& [line, message] : std::vector<std::pair<std::string, std::string>>{
           {R"({"text": "a)", "not JSON at column 12"},
           {R"({"text": "\ud83d"})", "not JSON"},
           {"{\"text\": \"a\"}\0{"s, "not JSON"},
           {R"({"body": "a"})", "it is not an object with a \"text\""},
           {R"({"text": null})", "its \"text\" is not a string"},
           {R"({"text": "a", "text": "b"})", "it has \"text\" twice"},
           {"[", "this starts a JSON list"}}) {
    const std::string contents = fmt::format("{0}{1}\n{0}", good, line);
    EXPECT_THAT(refusal_of([&] { ids("a.jsonl", contents); }), HasSubstr("line 3: " + message));
  }
}

TEST_F(Reading, JsonLinesUnderAnotherNameAreNotTakenForText) {
  for (const char* line : {R"({"id": 1, "text": "a"})", "\uFEFF{\"messages\": []}\r\n{}"}) {
    EXPECT_THAT(refusal_of([&] { ids("a.jsonl.txt", line); }), HasSubstr("end its name in .jsonl"));
  }
  for (const char* text : {"{ a brace }", R"({"id": 1})"}) {
    EXPECT_EQ(ids("a.txt", text), line_of_ids(text));
  }
}

TEST_F(Reading, RefusesWhatIsOverTheLimits) {
  const std::string megabyte = zstandard(std::string(1 << 20, 'a'));
  std::string packed;
  for (int i = 0; i < 65; ++i) packed += megabyte;
  EXPECT_THAT(refusal_of([&] { lines("a.zst", packed); }), HasSubstr("longer than 64 MiB"));
  EXPECT_THAT(refusal_of([&] { ids("a.zst", packed); }), HasSubstr("more than 16 MiB"));
}

TEST_F(Reading, RefusesPackedFilesThatAreCutAnywhereOrDamaged) {
  const std::string text = "{\"text\": \"" + random_words(100) + "\"}\n";
  for (const auto& [name, packed] :
       {std::pair("a.jsonl.gz", gzip(text)), {"a.jsonl.zst", zstandard(text)}}) {
    for (std::size_t size = 0; size < packed.size(); ++size) {
      expect_refused(name, packed.substr(0, size), "is cut short");
    }
    std::string damaged = packed;
    damaged.back() ^= 1;
    expect_refused(name, damaged, "is damaged");
    expect_refused(name, packed + "more bytes", "is damaged");
    expect_refused(name, text, "is damaged, or is no");
  }
}

TEST_F(Reading, KnowsFormatsAndRefusesParquet) {
  EXPECT_EQ(format_of(fs_, dir_.write("a.TSV.zst", "")), FileFormat::kPairs);
  EXPECT_EQ(format_of(fs_, dir_.write("notes", "PAR1 is a name")), FileFormat::kText);
  for (const Path file : {dir_.write("a.parquet", "x"), dir_.write("part-0", "PAR1...PAR1")}) {
    EXPECT_THAT(refusal_of([&] { format_of(fs_, file); }), HasSubstr("is Parquet"));
  }
  EXPECT_THAT(refusal_of([&] { format_of(fs_, dir_.write("a.tar.gz", "x")); }),
              HasSubstr("unpack"));
}

TEST_F(Reading, AFolderStandsForItsVisibleFilesInOrder) {
  for (const char* name : {"d/b", "d/a/z", "d/B", "d/.hidden", "d/.git/x", "e/y"})
    dir_.write(name, "x");
  dir_.write("d/empty", "");
  std::filesystem::create_directory_symlink(dir_ / "d", dir_ / "d/a/loop");
  std::filesystem::create_directory_symlink(dir_ / "e", dir_ / "d/link");
  EXPECT_THAT(find_files(fs_, {dir_ / "d"}),
              ElementsAre(dir_ / "d/B", dir_ / "d/a/z", dir_ / "d/b", dir_ / "d/link/y"));
  EXPECT_THAT(find_files(fs_, {dir_ / "[e-f]/"}), ElementsAre(dir_ / "e/y"));
  EXPECT_THAT(find_files(fs_, {dir_ / "d"}, Split::kTrain, {dir_ / "d/../d/a/", dir_ / "e"}),
              ElementsAre(dir_ / "d/B", dir_ / "d/b"));
  EXPECT_THAT(refusal_of([&] { find_files(fs_, {dir_ / "e"}, Split::kTrain, {dir_ / "e"}); }),
              HasSubstr("both read and written"));
  dir_.write("f/.hidden", "x");
  EXPECT_THAT(refusal_of([&] { find_files(fs_, {dir_ / "f"}); }), HasSubstr("has no files"));
}

}  // namespace
}  // namespace troupe::data
