#include "training/settings.h"

#include <gmock/gmock.h>

#include <cstdlib>

#include "tests/support/scratch_dir.h"
#include "tests/support/token_shards.h"
#include "training/settings_request.h"
#include "training/settings_table.h"

namespace troupe::training {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Strings = std::vector<std::string>;

class SettingsTest : public testing::Test {
 protected:
  Settings given(const Strings& arguments) { return SettingsRequest(fs_, arguments).given(); }

  Experiment launch(Strings arguments, const Origin& origin = {}) {
    arguments.push_back("data.train=" + book_);
    arguments.push_back("data.dir=" + (dir_ / "data").native());
    return SettingsRequest(fs_, arguments).resolve(fs_, origin);
  }

  Settings resolved(const Strings& arguments, const Origin& origin = {}) {
    return launch(arguments, origin).settings;
  }

  /// The checkpoint of a run that was started with `arguments`.
  Origin checkpoint(const Strings& arguments) {
    return {Origin::Kind::kCheckpoint, from_toml(to_toml(resolved(arguments)), "checkpoint")};
  }

  std::string refusal(const Strings& arguments, const Origin& origin = {}) {
    try {
      launch(arguments, origin);
    } catch (const InputError& error) {
      return error.what();
    }
    return "accepted";
  }

  FileSystem& fs_ = local_file_system();
  ScratchDir dir_;
  /// 100 windows of the tiny preset.
  std::string book_ = dir_.write("book.txt", std::string(6401, 'a'));
};

TEST_F(SettingsTest, DataAloneMakesARun) {
  const Settings settings = resolved({});
  EXPECT_EQ(model_config(settings), (compute::ModelConfig{"gpt2", 4, 128, 4, 4, 512, 256, 64}));
  EXPECT_EQ(settings.train.batch_size, 12);
  EXPECT_EQ(settings.train.seq_len, 64);
  EXPECT_EQ(settings.optimizer.name, compute::OptimizerKind::kMuon);
  EXPECT_EQ(settings.optimizer.lr, 6e-3);
  EXPECT_EQ(settings.optimizer.min_lr, 0);
  EXPECT_EQ(settings.optimizer.warmup_steps, 100);
  EXPECT_GE(settings.checkpoint.keep, 3);
}

TEST_F(SettingsTest, APresetsMuonGivesWayToWhatItWasNotTunedFor) {
  const OptimizerSettings adamw{.lr = 1e-3, .min_lr = 1e-4, .warmup_steps = 100};
  for (const char* given :
       {"optimizer.name=adamw", "optimizer.lr=1e-3", "model.width=256", "model.init_from=a"}) {
    EXPECT_EQ(resolved({given}).optimizer, adamw) << given;
  }
  EXPECT_THAT(launch({"optimizer.lr=1e-3"}).notes, ElementsAre(HasSubstr("optimizer.name=muon")));
  EXPECT_EQ(resolved({"optimizer.name=muon", "model.width=256"}).optimizer, resolved({}).optimizer);
  EXPECT_EQ(resolved({"optimizer.muon_scale=0.3"}).optimizer.name, compute::OptimizerKind::kMuon);
  EXPECT_EQ(resolved({}, checkpoint({"optimizer.name=adamw"})).optimizer, adamw);
  EXPECT_EQ(resolved({"optimizer.lr=1e-3"}, checkpoint({})).optimizer.name,
            compute::OptimizerKind::kMuon);
}

TEST_F(SettingsTest, APresetsLongWarmUpFitsTheRun) {
  book_ = dir_.write("a.tsv", "abc\tdefg\n");
  const auto warmup = [&](const std::string& setting, const Origin& origin = {}) {
    return resolved({"model.name=transformer", setting}, origin).optimizer.warmup_steps;
  };
  EXPECT_EQ(warmup("train.steps=2000"), 500);
  EXPECT_EQ(warmup("train.steps=250000"), 8000);
  EXPECT_EQ(warmup("optimizer.warmup_steps=8000"), 8000);
  EXPECT_EQ(warmup("train.steps=2000",
                   checkpoint({"model.name=transformer", "optimizer.warmup_steps=8000"})),
            8000);
}

TEST_F(SettingsTest, TheCommandLineBeatsTheFileAndTheFileThePreset) {
  const std::string file = dir_.write(
      "lr=1/a.toml", "[model]\nhparams = 'small'\nlayers = 2\nwidth = 12\n[train]\nepochs = 3");
  const Settings settings = resolved({file, "model.width=6", "model.width=18", "train.steps=7"});
  EXPECT_EQ(model_config(settings), (compute::ModelConfig{"gpt2", 2, 18, 6, 6, 72, 256, 256}));
  EXPECT_EQ(settings.train.steps, 7);
}

TEST_F(SettingsTest, SizesFollowTheDataAndTheSequenceLength) {
  EXPECT_EQ(resolved({"train.seq_len=100"}).model.context, 100);
  EXPECT_EQ(resolved({"train.seq_len=10"}).model.context, 64);
  EXPECT_EQ(resolved({"model.context=10"}).train.seq_len, 10);
  EXPECT_EQ(resolved({"train.epochs=1.2"}).train.steps, 10);
  EXPECT_EQ(resolved({"train.epochs=1"}).train.steps, 9);
  book_ = dir_.write("a.bin", token_shard(std::vector<std::uint16_t>(100)));
  EXPECT_EQ(resolved({}).model.vocab, 50257);
  EXPECT_EQ(resolved({"model.vocab=9"}).model.vocab, 9);
}

TEST_F(SettingsTest, ReachTheComputeOptions) {
  const Settings settings = resolved(
      {"run.seed=3", "run.device=cuda", "run.share_gpu=true", "parallel.shard=full",
       "train.recompute=True", "optimizer.schedule=wsd", "optimizer.clip=0", "optimizer.beta2=.5"});
  const compute::LearnerOptions learner = learner_options(settings, DType::kBfloat16);
  EXPECT_EQ(learner.seed, 3);
  EXPECT_EQ(learner.sharding, compute::Sharding::kFull);
  EXPECT_TRUE(learner.recompute);
  EXPECT_EQ(learner.optimizer.clip, 0);
  EXPECT_EQ(learner.optimizer.beta2, 0.5);
  EXPECT_EQ(device_options(settings).choice, compute::DeviceChoice::kCuda);
  EXPECT_TRUE(device_options(settings).share_gpu);
  EXPECT_EQ(schedule(settings).kind, compute::ScheduleKind::kWsd);
  EXPECT_EQ(schedule(settings).total_steps, 2000);
  EXPECT_EQ(given({"train.precision=bf16"}).train.precision, Precision::kBf16);
}

TEST_F(SettingsTest, TakeNumbersAndFilesAsPeopleWriteThem) {
  const Settings clean =
      given({"optimizer.lr=0.0003", "train.steps=100000", "run.seed=1000", "run.time_limit=5400"});
  EXPECT_EQ(
      given({"optimizer.lr=3e-4", "train.steps=1e5", "run.seed=1_000", "run.time_limit=1.5h"}),
      clean);
  EXPECT_EQ(
      given({dir_.write("my [1] file*.toml",
                        "\xEF\xBB\xBF# caf\xC3\xA9\r\n\r\noptimizer.lr = \"3e-4\"\r\n[train]\r\n"
                        "steps = 1e5\r\n[run]\r\ntime_limit = 01:30:00\r\nseed = 1_000")}),
      clean);
  EXPECT_EQ(given({"run.seed=9223372036854775807"}).run.seed, 9223372036854775807);
}

TEST_F(SettingsTest, TakeAnExistingPathWholeWhateverItsCharacters) {
  for (const char* name : {"[2024]", "War, and Peace", "caf\xC3\xA9 {a,b}*?"}) {
    const std::string folder = Path(dir_.write(Path(name) / "a.txt", "a")).parent_path();
    EXPECT_THAT(given({"data.train=" + folder}).data.train, ElementsAre(folder));
    const std::string file = dir_.write(Path(name) / "a.toml", "run.dir = '" + folder + "'\r\n");
    EXPECT_EQ(given({file}).run.dir, folder);
  }
}

TEST_F(SettingsTest, TextMayBeAnUnquotedWholeNumber) {
  EXPECT_EQ(given({dir_.write("a.toml", "train.steps = 20.0")}).train.steps, 20);
  EXPECT_EQ(given({dir_.write("a.toml", "debug.watch = 12")}).debug.watch, "12");
  EXPECT_THAT(refusal({dir_.write("a.toml", "debug.watch = 1.10")}), HasSubstr("text in quotes"));
}

TEST_F(SettingsTest, EightBitPrecisionsAreOnlyForTrainingAndMayChangeOnResume) {
  const Origin origin = checkpoint({});
  EXPECT_EQ(learner_options(origin.settings, DType::kBfloat16).eight_bit, compute::EightBit::kNone);
  for (const std::string name : {"int8", "fp8"}) {
    const Settings settings = resolved({"train.precision=" + name}, origin);
    EXPECT_EQ(check_resume(origin.settings, settings).size(), 1);
    compute::LearnerOptions options = learner_options(settings, DType::kBfloat16);
    EXPECT_EQ(precision_name(options), name);
    options.trains = false;
    EXPECT_EQ(precision_name(options), "bf16");
  }
}

TEST_F(SettingsTest, PathsStayText) {
  for (const std::string path :
       {"1e5", "true", "a b=c #d", "it's \"x\" \\n", "[x]", "\xC3\xA9\n"}) {
    EXPECT_EQ(from_toml(to_toml(resolved({"run.dir=" + path})), "").run.dir, path);
  }
  EXPECT_EQ(given({"run.dir=\"a\""}).run.dir, "a");
  ASSERT_EQ(setenv("HOME", "/home/me", 1), 0);
  EXPECT_EQ(given({"run.dir=~/out"}).run.dir, "/home/me/out");
  EXPECT_THAT(refusal({"run.dir=caf\xE9"}), HasSubstr("not UTF-8"));
}

TEST_F(SettingsTest, TakeListsInEveryUsualForm) {
  for (const std::string list : {"a,b c", "[a, b c]", R"(["a", 'b c'])"}) {
    EXPECT_THAT(given({"data.train=" + list}).data.train, ElementsAre("a", "b c")) << list;
  }
  const std::string with_comma = dir_.write("War, and Peace.txt", "a");
  EXPECT_THAT(given({"data.train=" + with_comma}).data.train, ElementsAre(with_comma));
  EXPECT_THAT(given({"data.eval="}).data.eval, IsEmpty());
}

TEST_F(SettingsTest, RefuseWhatIsWrongAndSayWhatWouldDo) {
  const std::vector<std::pair<Strings, std::string>> cases = {
      {{"train.stpes=1"}, "\"train.stpes\"; did you mean 'train.steps'?"},
      {{"train.lr=1"}, "did you mean 'optimizer.lr'?"},
      {{"warmup_step=1"}, "did you mean 'optimizer.warmup_steps'?"},
      {{"model.hparams=tinny"}, "did you mean 'tiny'?"},
      {{"optimizer.schedule=cosin"}, "did you mean 'cosine'?"},
      {{"train.steps=1.5"}, "train.steps: \"1.5\" is not a whole number from 1"},
      {{"train.steps=1,000"}, "is not a whole number"},
      {{"train.steps=2.000"}, "is not a whole number"},
      {{"run.dir=out\r"}, "Unix line ends"},
      {{"data=a.txt"}, "did you mean 'data.train'?"},
      {{"model.name=models/gpt2"}, "goes in model.init_from"},
      {{book_}, "data goes in data.train=FILE"},
      {{dir_.write("cluster.toml", "kind = 'local'")}, "troupe launch"},
      {{"train.steps=1e99"}, "is not a whole number"},
      {{"train.steps="}, "is not a whole number"},
      {{"optimizer.lr=nan"}, "is not a number"},
      {{"optimizer.lr=-1"}, "is not a number from 0"},
      {{"model.dropout=1"}, "from 0 to below 1"},
      {{"parallel.timeout_s=0"}, "above 0"},
      {{"run.time_limit=1:30"}, "1:30:00"},
      {{"train.recompute=yes"}, "true or false"},
      {{"run.dir="}, "run.dir is empty"},
      {{"run.dir=a", "b.txt"}, "\"b.txt\" is not section.key=value"},
      {{"missing.toml"}, "\"missing.toml\" is neither"},
      {{"model.heads=5"}, "model.heads=4"},
      {{"model.context=8", "train.seq_len=9"}, "longer than model.context = 8"},
      {{"train.epochs=1", "train.steps=10"}, "makes 9 steps"},
      {{"train.batch_size=1e6", "train.seq_len=4000"}, "the nearest that works is 536870"},
      {{"optimizer.min_lr=1"}, "above optimizer.lr"},
      {{"optimizer.schedule=noam", "optimizer.warmup_steps=0"}, "noam"},
      {{"data.eval=" + book_, "data.eval_fraction=0.1"}, "choose one"},
      {{"model.init_from=a", "run.branch_from=b"}, "choose one"},
      {{"checkpoint.keep_best=1"}, "needs data.eval"},
      {{dir_.write("a.toml", "[run]\ndir = out")}, "a.toml:2: not valid TOML"},
      {{dir_.write("b.toml", "run.dir = 1.10")}, "b.toml:1: run.dir: "},
      {{dir_.write("c.toml", "train.steps = [1]")}, "c.toml:1: train.steps: "},
      {{dir_.write("e.toml", "train.steps = 2.000 # or so")}, "\"2.000\" is not a whole number"},
      {{dir_.write("d.toml", std::string((1 << 20) + 1, '#'))}, "over 1 MiB"},
  };
  for (const auto& [arguments, message] : cases)
    EXPECT_THAT(refusal(arguments), HasSubstr(message));
}

TEST_F(SettingsTest, ListAllProblemsInOneMessage) {
  const std::string file = dir_.write("a.toml", "[modle]\n\nwidth = 1\n");
  EXPECT_THAT(refusal({file, "train.steps=0", "\x1B[2J=1"}),
              AllOf(HasSubstr("3 problems"), HasSubstr("a.toml:3: unknown setting \"modle.width\""),
                    HasSubstr("train.steps: 0"), testing::Not(HasSubstr("\x1B"))));
}

TEST_F(SettingsTest, TheResolvedFileStartsTheSameRun) {
  const Settings settings = resolved({"train.epochs=2.5", "optimizer.lr=0.12345678901234566",
                                      "optimizer.eps=1e-20", "data.eval=" + book_});
  EXPECT_EQ(resolved({dir_.write("config.toml", to_toml(settings))}), settings);
}

TEST_F(SettingsTest, EachSettingHasAFieldOfItsOwn) {
  const Settings base = resolved({});
  const auto change = [](auto value) -> Value {
    if constexpr (std::is_arithmetic_v<decltype(value)>) {
      return static_cast<decltype(value)>(value == 0 ? 1 : 0);
    } else {
      value.resize(value.size() + 1);
      return value;
    }
  };
  for (const Setting& setting : settings_table()) {
    Settings other = base;
    const bool has_choices = setting.domain.choices != nullptr;
    const Value old_value = setting.field.get(base);
    Value value = std::visit(change, old_value);
    for (const std::string& choice : has_choices ? setting.domain.choices() : Strings()) {
      if (Value(choice) != old_value) value = choice;
    }
    setting.field.set(other, value);
    for (const Setting& seen : settings_table()) {
      EXPECT_EQ(seen.field.get(other), &seen == &setting ? value : seen.field.get(base))
          << seen.name;
    }
  }
}

TEST_F(SettingsTest, ALongerRunKeepsItsDerivedDefaults) {
  const Origin origin = checkpoint({"train.steps=200", "train.stop_at=50", "checkpoint.keep=9"});
  const Experiment longer = launch({"train.steps=400"}, origin);
  EXPECT_THAT(check_resume(origin.settings, longer.settings),
              ElementsAre("train.steps: 200 -> 400", "train.stop_at: 50 -> 0"));
  EXPECT_THAT(longer.notes, ElementsAre("kept from the checkpoint: optimizer.warmup_steps = 10, "
                                        "checkpoint.keep = 9"));
}

TEST_F(SettingsTest, TheSameCommandResumesWithNothingToSay) {
  const Strings command = {"train.epochs=3", "model.width=32", "optimizer.lr=3e-4"};
  const Experiment again = launch(command, checkpoint(command));
  EXPECT_EQ(again.settings, resolved(command));
  EXPECT_THAT(again.notes, IsEmpty());
}

TEST_F(SettingsTest, SayWhenEvaluationDataIsTrainedOn) {
  EXPECT_THAT(launch({"data.eval=" + (dir_ / "./b*.txt").native()}).notes,
              ElementsAre(HasSubstr("not held out")));
  EXPECT_THAT(launch({"data.eval=" + dir_.write("other.txt", "abc")}).notes, IsEmpty());
  EXPECT_THAT(launch({"data.eval_fraction=0.1"}).notes, IsEmpty());
}

TEST_F(SettingsTest, EpochsAndStepsReplaceEachOtherOnResume) {
  EXPECT_EQ(resolved({"train.epochs=6"}, checkpoint({"train.epochs=3"})).train.steps, 50);
  EXPECT_EQ(resolved({"train.epochs=6"}, checkpoint({"train.steps=3"})).train.steps, 50);
  EXPECT_EQ(resolved({"train.steps=99"}, checkpoint({"train.epochs=3"})).train.steps, 99);
  EXPECT_THAT(refusal({"train.batch_size=6"}, checkpoint({"train.epochs=3"})),
              HasSubstr("give the run's length in train.steps"));
}

TEST_F(SettingsTest, AnotherModelOrOrderIsRefusedOnResume) {
  EXPECT_THAT(refusal({"model.heads=2", "run.seed=1", "train.seq_len=8"}, checkpoint({})),
              AllOf(HasSubstr("model.heads: 4 -> 2"), HasSubstr("run.seed: 0 -> 1"),
                    HasSubstr("train.seq_len: 64 -> 8")));
  const Origin origin = checkpoint({});
  book_ = dir_.write("moved.txt", std::string(6401, 'a'));
  EXPECT_TRUE(compare(origin.settings, resolved({"run.dir=moved"}, origin)).empty());
}

TEST_F(SettingsTest, WeightsBringTheirSizesAndNothingElse) {
  Origin origin = checkpoint({"model.width=32", "model.dropout=0.5", "run.seed=5"});
  origin.kind = Origin::Kind::kWeights;
  EXPECT_EQ(resolved({}, origin), resolved({"model.width=32"}));
  EXPECT_EQ(resolved({"model.hparams=small"}, origin).model.width, 384);
}

TEST_F(SettingsTest, APresetsBatchInTokensGivesWayToOneInSequences) {
  book_ = dir_.write("a.tsv", "abc\tdefg\n");
  const Settings by_tokens = resolved({"model.name=transformer"});
  EXPECT_EQ(batch_rows(by_tokens.train), 4096);
  EXPECT_EQ(by_tokens.train.seq_len, 5);
  EXPECT_EQ(resolved({dir_.write("config.toml", to_toml(by_tokens))}), by_tokens);
  EXPECT_EQ(batch_rows(resolved({dir_ / "config.toml", "train.batch_size=3"}).train), 3);
  EXPECT_EQ(batch_rows(resolved({dir_ / "config.toml", "train.seq_len=100"}).train), 4096);
  EXPECT_THAT(refusal({"model.name=transformer", "model.context=8", "train.seq_len=9"}),
              HasSubstr("unless you raise model.context"));
  EXPECT_EQ(batch_rows(resolved({"model.name=transformer", "train.batch_size=3"}).train), 3);
  EXPECT_THAT(refusal({"model.name=transformer", "train.batch_size=3", "train.batch_tokens=99"}),
              HasSubstr("choose one"));
  const Strings command = {"model.name=transformer", "train.epochs=2"};
  EXPECT_THAT(launch(command, checkpoint(command)).notes, IsEmpty());
  EXPECT_EQ(
      resolved({"model.name=transformer", "optimizer.schedule=linear"}).optimizer.warmup_steps,
      100);
}

TEST_F(SettingsTest, FineTuningFitsItsDefaultsToTheModelAndTheData) {
  Origin origin{.kind = Origin::Kind::kWeights,
                .settings = resolved({"model.name=llama", "model.width=768", "model.context=131072",
                                      "train.seq_len=8"}),
                .pretrained = true};
  const Settings on_text = resolved({}, origin);
  EXPECT_EQ(on_text.train.seq_len, 1024);
  EXPECT_EQ(on_text.optimizer.lr, 5e-5);

  std::string lines;
  for (int i = 0; i < 600; ++i) {
    lines += R"({"prompt": "q", "completion": ")" + std::string(100, 'a') + "\"}\n";
  }
  book_ = dir_.write("a.jsonl", lines);
  const Settings on_examples = resolved({}, origin);
  EXPECT_EQ(on_examples.train.seq_len, 128);
  EXPECT_EQ(on_examples.train.batch_size, 6);
  EXPECT_EQ(on_examples.train.steps, 300);
  EXPECT_EQ(resolved({"optimizer.name=adafactor"}, origin).optimizer.lr, 1e-3);

  origin.settings.model.vocab = 49152;
  EXPECT_THAT(refusal({}, origin), HasSubstr("its folder has no tokenizer"));
  EXPECT_EQ(refusal({"data.tokenizer=bytes"}, origin), "accepted");
}

TEST_F(SettingsTest, ARunFromBeforeExamplesGoesOnReadingThemAsBytes) {
  book_ = dir_.write("a.jsonl", std::string(6401, 'a'));
  std::string saved = to_toml(resolved({"data.raw=true"}));
  saved.erase(saved.find("raw = true"), 10);
  const Origin origin{Origin::Kind::kCheckpoint, from_toml(saved, "checkpoint")};
  EXPECT_EQ(launch({}, origin).dataset.summary(), "6,401 tokens for training");
  EXPECT_THAT(refusal({}), HasSubstr("line 1"));
}

TEST_F(SettingsTest, ARunFromBeforeGlobsLeftOutHeldOutFilesKeepsItsData) {
  const std::string held_out = "data.eval=" + dir_.write("a.part", "abcd");
  dir_.write("b.part", std::string(6400, 'b'));
  book_ = dir_ / "*.part";
  std::string saved = to_toml(resolved({held_out}));
  saved.erase(saved.find("unchecked = false"), 17);
  const Origin origin{Origin::Kind::kCheckpoint, from_toml(saved, "checkpoint")};
  EXPECT_THAT(launch({}, origin).dataset.summary(), HasSubstr("6,404 tokens for training"));
  EXPECT_THAT(launch({held_out}).dataset.summary(), HasSubstr("6,400 tokens for training"));
}

TEST_F(SettingsTest, ARunInsideItsFolderOfDataIsNoPartOfIt) {
  dir_.write("out/metrics.jsonl", "{}");
  dir_.write("data/cached", "abc");
  book_ = dir_.path();
  EXPECT_EQ(launch({"run.dir=" + (dir_ / "out").native()}).dataset.summary(),
            "6,401 tokens for training");
}

TEST_F(SettingsTest, ResolveWithoutTheData) {
  EXPECT_EQ(SettingsRequest(fs_, {"data.train=elsewhere"}).resolve_without_data(fs_).model,
            resolved({}).model);
  const SettingsRequest problem(fs_, {"data.problem=algorithmic_shift_decimal40"});
  EXPECT_EQ(problem.resolve_without_data(fs_).model.vocab, 22);
}

TEST_F(SettingsTest, PatienceKeepsTheBestWeights) {
  EXPECT_EQ(resolved({"train.patience=2", "data.eval_fraction=0.1"}).checkpoint.keep_best, 1);
  EXPECT_THAT(refusal({"train.patience=2"}), HasSubstr("train.patience needs data.eval"));
}

TEST(SettingsPage, IsCurrent) {
  const Path page = Path(TROUPE_SOURCE_DIR) / "docs/settings.md";
  if (std::getenv("TROUPE_UPDATE_DOCS") != nullptr) {
    replace_file(local_file_system(), page, settings_page());
  }
  EXPECT_TRUE(read_file(local_file_system(), page) == settings_page())
      << "run this test with TROUPE_UPDATE_DOCS=1 to rewrite " << page;
}

TEST(SettingsHelp, NamesEverySetting) {
  const std::string help = settings_help();
  for (const Setting& setting : settings_table()) {
    EXPECT_THAT(help, HasSubstr(std::string(setting.name) + " ("));
  }
}

}  // namespace
}  // namespace troupe::training
