// The manual is true to the program: its commands run, and its links and names lead somewhere.
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <map>

#include "tests/docs/page.h"
#include "tests/end_to_end/expectations.h"
#include "tests/text/fixtures.h"
#include "training/settings_table.h"

namespace troupe::docs {
namespace {

namespace fs = std::filesystem;

Path root() { return TROUPE_SOURCE_DIR; }

/// By their paths from the root.
std::map<Path, Page> manual() {
  std::map<Path, Page> pages;
  for (const Path folder : {"", "docs"}) {
    for (const std::string& name : listing(root() / folder)) {
      if (name.ends_with(".md")) pages.emplace(folder / name, contents(root() / folder / name));
    }
  }
  return pages;
}

/// Small files and random models under the names that the manual uses.
class StandIns {
 public:
  StandIns() {
    write_data();
    for (const auto& [name, model, text] : {std::tuple{"gpt2", "gpt2", "book.txt"},
                                            {"t5-small", "t5", "pairs.tsv"},
                                            {"SmolLM2-135M-Instruct", "llama", "book.txt"}}) {
      publish(name, model, text);
    }
    for (const char* name : {"examples", "cluster-configs"}) {
      fs::copy(root() / name, files_ / name, fs::copy_options::recursive);
    }
    fs::create_directory(files_ / "build");
    fs::copy(root() / "tests/docs/short-troupe", files_ / "build/troupe");
  }

  /// The command that runs the page's blocks, in a copy of these files.
  [[nodiscard]] Arguments command(const Page& page) const {
    const Path folder = work_ / unique_suffix();
    fs::copy(files_.path(), folder, fs::copy_options::recursive);
    const std::string script = contents(root() / "tests/docs/prelude.sh") + page.script();
    return {"env",  "--chdir", folder, "TROUPE_PROGRAM=" + troupe_command({}).front(),
            "bash", "-c",      script};
  }

 private:
  void write_data() const {
    std::uint64_t seed = 0;
    for (const char* name : {"book.txt", "input.txt", "books/a.txt", "books/b.txt", "web/a.txt",
                             "code/a.txt", "other.txt", "notes.txt"}) {
      files_.write(name, sample_text(8000, ++seed));
    }
    std::string chats;
    std::string pairs;
    std::string documents;
    for (int number = 0; number < 200; ++number) {
      chats += fmt::format(R"({{"messages": [{{"role": "user", "content": "Say {0}"}}, )"
                           R"({{"role": "assistant", "content": "{0}"}}]}}{1})",
                           number, '\n');
      pairs += fmt::format("say {0}\t{0}\n", number);
      documents += fmt::format(R"({{"text": "This is the text of document {}."}}{})", number, '\n');
    }
    files_.write("chats.jsonl", chats);
    files_.write("pairs.tsv", pairs);
    files_.write("held-out.tsv", "say it\tit\n");
    files_.write("corpus/a.jsonl.zst", data::zstandard(documents));
    files_.write("prompts.txt", "1 2 3\n4 5\n");
    files_.write("base.toml", "data.train = 'book.txt'\ndata.eval_fraction = 0.1\n");
  }

  void publish(const std::string& name, const std::string& model, const std::string& text) const {
    work_.write("tokenizer/tokenizer.json", data::tiny_tokenizer_json());
    work_.write("tokenizer/chat_template.jinja",
                contents(root() / "tests/text/templates/chatml_with_default.jinja"));
    const TrainingRun run({"model.name=" + model, "model.context=256", "train.steps=1",
                           "data.train=" + (files_ / text).string(),
                           "data.tokenizer=" + (work_ / "tokenizer").string()});
    run.train();
    const Outcome outcome = run_troupe({"export", run.dir(), files_ / name});
    if (outcome.code != 0) throw Error(outcome.err);
  }

  ScratchDir files_;
  ScratchDir work_;
};

/// TROUPE_PAGE=docs/data.md runs only that page, and shows its output.
TEST(Manual, CommandsRun) {
  const char* const only = std::getenv("TROUPE_PAGE");
  const StandIns stand_ins;
  std::deque<std::pair<Path, Process>> running;
  const auto finish_oldest = [&] {
    const Outcome outcome = running.front().second.wait();
    EXPECT_EQ(outcome.code, 0) << running.front().first << ": " << outcome;
    if (only != nullptr) std::cout << outcome;
    running.pop_front();
  };
  int pages_run = 0;
  for (const auto& [name, page] : manual()) {
    if (page.script().empty() || (only != nullptr && name != only)) continue;
    running.emplace_back(name, stand_ins.command(page));
    ++pages_run;
    if (running.size() == 3) finish_oldest();
  }
  while (!running.empty()) finish_oldest();
  EXPECT_GT(pages_run, 0);
}

TEST(Manual, BlocksThatDoNotRunSayWhy) {
  for (const auto& [name, page] : manual()) {
    for (const Block& block : page.blocks) {
      EXPECT_FALSE(block.escapes()) << name << ":" << block.line << "; see tests/docs/page.h";
    }
  }
}

TEST(Manual, LinksLeadSomewhereAndTheReadmeToEveryPage) {
  const std::map<Path, Page> pages = manual();
  for (const auto& [name, page] : pages) {
    for (const std::string& link : page.links) {
      if (link.starts_with("https://")) continue;
      const std::size_t hash = link.find('#');
      const Path target =
          hash == 0 ? name : (name.parent_path() / link.substr(0, hash)).lexically_normal();
      const bool has_anchor =
          hash == std::string::npos ||
          (pages.contains(target) && pages.at(target).anchors.contains(link.substr(hash + 1)));
      EXPECT_TRUE(fs::exists(root() / target) && has_anchor) << name << " links to " << link;
    }
    if (name != "README.md") {
      EXPECT_THAT(pages.at("README.md").links, Contains(name.string()));
    }
  }
}

/// The settings, files and Python modules that `text` names, and that do not exist.
std::vector<std::string> unknown_names(const std::string& text) {
  static const std::regex setting(
      R"((?:^|[ '"])((?:run|model|data|train|optimizer|checkpoint|parallel|debug)\.\w+)(?=$|[ =]))");
  static const std::regex file_name(R"(.*\.(md|h|cpp|txt|bin|toml|jsonl?|safetensors))");
  static const std::regex path(
      R"((?:^|[ (])((?:scripts|examples|cluster-configs|tests|benchmarks|core|compute|training|)"
      R"(actors|launcher|messages|diagnostics)/[a-z0-9_./-]*)(?=$|[ )]))");
  static const std::regex module(R"(-m ((?:benchmarks|tests)\.[\w.]+))");

  std::vector<std::string> unknown;
  for (const std::string& name : find_all(text, setting)) {
    if (std::ranges::count(training::settings_table(), name, &training::Setting::name) == 0 &&
        !std::regex_match(name, file_name)) {
      unknown.push_back(name);
    }
  }
  std::vector<std::string> files = find_all(text, path);
  for (std::string name : find_all(text, module)) {
    std::ranges::replace(name, '.', '/');
    files.push_back(name + ".py");
  }
  std::ranges::copy_if(files, std::back_inserter(unknown),
                       [](const std::string& file) { return !fs::exists(root() / file); });
  return unknown;
}

TEST(Manual, NamesOnlySettingsAndFilesThatExist) {
  for (const auto& [name, page] : manual()) {
    for (const std::string& text : page.quoted) EXPECT_THAT(unknown_names(text), IsEmpty()) << name;
  }
}

TEST(ManualsChecks, NoticeWhatIsWrong) {
  EXPECT_THAT(unknown_names("scripts/nil train.step=1 train.steps=1 python -m benchmarks.nil"),
              ElementsAre("train.step", "scripts/nil", "benchmarks/nil.py"));
  for (const char* text : {"```\nls\n```", "```bash\nls\n```", "```text\ntroupe train\n```",
                           "<!-- not run: too far above -->\n\n```python\n```"}) {
    EXPECT_TRUE(Page(text).blocks.at(0).escapes()) << text;
  }
  const auto code_of = [](const std::string& text) {
    return Process({"bash", "-e", "-c", Page(text).script()}).wait().code;
  };
  EXPECT_EQ(code_of("```sh\nfalse\ntrue\n```"), 1);
  EXPECT_EQ(code_of("<!-- exits with 3 -->\n```sh\ntrue\n```"), 1);
  EXPECT_EQ(code_of("<!-- given: n=3 -->\n<!-- exits with 3 -->\n```sh\nexit $n\n```"), 0);
}

}  // namespace
}  // namespace troupe::docs
