// `troupe ckpt`, run as a user would, on troupe's checkpoints and on TensorFlow's.
#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "checkpoint/bundle/writer.h"
#include "checkpoint/catalog.h"
#include "checkpoint/state_graph.h"
#include "tests/checkpoint/sample_run.h"
#include "tests/support/process.h"

namespace troupe::checkpoint {
namespace {

using Json = nlohmann::json;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string fixture(const std::string& name) { return Path(TROUPE_FIXTURES) / name; }

std::string text_of(const Arguments& arguments) {
  const Outcome outcome = run_troupe(Arguments{"ckpt"} + arguments);
  EXPECT_EQ(outcome.code, 0) << outcome;
  return outcome.out;
}

Json json_of(const Arguments& arguments) {
  return Json::parse(text_of(arguments + Arguments{"--json"}));
}

std::string refusal_of(const Arguments& arguments, int code = 2) {
  const Outcome outcome = run_troupe(Arguments{"ckpt"} + arguments);
  EXPECT_EQ(outcome.code, code) << outcome;
  return outcome.err;
}

class Ckpt : public testing::Test {
 protected:
  /// Steps 1 to 3, of which 2 is the best.
  void make_run() {
    SampleJob job(fs_, {}, run_);
    job.save(1);
    job.save(2, 1.5);
    job.save(3, 2.5);
  }

  std::string write(const std::string& name, const std::map<std::string, HostTensor>& tensors) {
    BundleWriter writer(fs_, scratch_ / name);
    for (const auto& [key, tensor] : tensors) writer.add(key, tensor);
    writer.finish();
    return scratch_ / name;
  }

  FileSystem& fs_ = local_file_system();
  ScratchDir scratch_;
  std::string run_ = scratch_ / "a run";
};

TEST_F(Ckpt, EveryCommandHasHelpAndJson) {
  for (const char* name : {"ls", "show", "cat", "verify", "tree", "diff", "merge", "pin", "unpin",
                           "rm", "rewind", "average"}) {
    EXPECT_THAT(text_of({name, "--help"}), AllOf(HasSubstr(name), HasSubstr("--json")));
  }
}

TEST_F(Ckpt, ListsARunAndATensorFlowFolder) {
  make_run();
  text_of({"pin", run_ + "@best", "for\x1b[2J the paper\nsecond line"});
  EXPECT_THAT(text_of({"ls", run_}),
              HasSubstr("1.5000  accuracy 0.0000  top-5 0.0000  per sequence 0.0000  best  "
                        "pinned: for\\x1b[2J the paper\n/"));
  scratch_.write("a run/checkpoint_1/manifest", "scribble");
  const Json listed = json_of({"ls", run_})["checkpoints"];
  ASSERT_EQ(listed.size(), 3);
  EXPECT_THAT(listed[0].value("error", ""), HasSubstr("manifest is damaged"));
  EXPECT_EQ(listed[2]["step"], 3);
  EXPECT_EQ(listed[2]["eval_loss"], 2.5);
  EXPECT_EQ(listed[2]["pinned"], false);

  const Json managed = json_of({"ls", fixture("object_graph/manager")})["checkpoints"];
  ASSERT_EQ(managed.size(), 2);
  EXPECT_EQ(managed[1]["path"], fixture("object_graph/manager/ckpt-3"));
  EXPECT_EQ(managed[1]["bytes"], 185 + 245);
}

TEST_F(Ckpt, ShowsAndPrintsTensors) {
  const std::string prefix = fixture("bundle/dtypes/ckpt");
  const Json tensors = json_of({"show", prefix})["tensors"];
  EXPECT_EQ(tensors.size(), 24);
  EXPECT_EQ(tensors["café/rank4"].dump(), R"({"dtype":"float32","shape":[1,2,3,4],"slices":0})");
  EXPECT_EQ(text_of({"cat", prefix, "matrix/float16"}), "0 -0 1.5\n-2.25 inf nan\n");
  EXPECT_EQ(text_of({"cat", prefix, "scalar/string"}), "\"héllo\"\n");
  EXPECT_EQ(text_of({"cat", prefix, "scalar/int64", "--raw"}), "\xF9\xFF\xFF\xFF\xFF\xFF\xFF\xFF");
  EXPECT_EQ(json_of({"cat", prefix, "matrix/uint64"})["values"][5].dump(), "18446744073709551615");
  EXPECT_EQ(json_of({"cat", prefix, "matrix/float32"})["values"][5], "nan");
  EXPECT_EQ(json_of({"cat", prefix, "matrix/complex64"})["values"][3].dump(), "[-4.25,1]");
  EXPECT_EQ(json_of({"cat", prefix, "matrix/string"})["values"][1], "abc");
  EXPECT_EQ(text_of({"cat", fixture("bundle/partitioned/merged"), "grid", "--slice", "1,2:2,2"}),
            "8 9\n14 15\n");
  EXPECT_THAT(refusal_of({"cat", prefix, "scalar/int46"}), HasSubstr("mean 'scalar/int64'"));

  make_run();
  EXPECT_EQ(text_of({"cat", run_ + "@2", "step"}), "2\n");
  EXPECT_EQ(text_of({"cat", run_, "embedding/weight", "--raw"}).size(), 11 * 5 * 4);
}

TEST_F(Ckpt, VerifiesAndNamesDamage) {
  make_run();
  EXPECT_EQ(json_of({"verify", run_})["ok"], true);
  EXPECT_EQ(json_of({"verify", fixture("bundle/partitioned/merged/ckpt")})["bytes"], 10000);
  const std::string data = "a run/checkpoint_3/ckpt.data-00001-of-00002";
  scratch_.write(data, "x" + read_file(fs_, scratch_ / data).substr(1));
  EXPECT_THAT(refusal_of({"verify", run_}, 1), HasSubstr(data + " is damaged"));
  fs_.remove(run_ + "/checkpoint_2/manifest");
  EXPECT_THAT(refusal_of({"verify", run_ + "/checkpoint_2"}, 1), HasSubstr("manifest is damaged"));
}

TEST_F(Ckpt, DrawsTheObjectGraph) {
  const std::string folder = fixture("object_graph/overlapping");
  EXPECT_EQ(text_of({"tree", folder}),
            "root\n  a\n  b -> root.a\n  root -> root\n  save_counter  int64 []\n");
  const Json nodes = json_of({"tree", folder})["nodes"];
  ASSERT_EQ(nodes.size(), 3);
  EXPECT_EQ(nodes[0]["children"].dump(), R"({"a":1,"b":1,"root":0,"save_counter":2})");
  EXPECT_EQ(nodes[2]["path"], "root.save_counter");
  EXPECT_THAT(refusal_of({"tree", fixture("bundle/dtypes")}), HasSubstr("no object graph"));
}

TEST_F(Ckpt, DiffsObjectGraphs) {
  const Json graphs =
      json_of({"diff", fixture("object_graph/overlapping"), fixture("object_graph/single_leaf")});
  EXPECT_EQ(graphs["matched"].dump(), R"(["root","root.save_counter"])");
  EXPECT_EQ(graphs["only_in_first"].dump(), R"(["root.a"])");
  EXPECT_EQ(graphs["only_in_second"].dump(), R"(["root.leaf"])");
  EXPECT_TRUE(graphs["changed"].empty());

  make_run();
  const Json steps = json_of({"diff", run_ + "@1", run_});
  EXPECT_EQ(steps["changed"].size(), 9 + 2);
  EXPECT_EQ(steps["changes"][tensor_key("embedding/weight", "v")]["max_abs"], 2 * 1009);
}

TEST_F(Ckpt, SaysHowMuchTensorsChanged) {
  const auto floats = [](const std::vector<float>& values) {
    return HostTensor::of(DType::kFloat32, {std::ssize(values)}, values);
  };
  const std::string first = write("first", {{"gone", floats({1})},
                                            {"longer", floats({1})},
                                            {"moved", floats({3, 4})},
                                            {"same", floats({NAN})},
                                            {"spoilt", floats({1, 1})}});
  const std::string second = write("second", {{"longer", floats({1, 2})},
                                              {"moved", floats({3, 3})},
                                              {"same", floats({NAN})},
                                              {"spoilt", floats({NAN, 5})}});
  const Json report = json_of({"diff", first, second});
  EXPECT_EQ(report["changed"].dump(), R"(["longer","moved","spoilt"])");
  EXPECT_EQ(report["only_in_first"].dump(), R"(["gone"])");
  EXPECT_EQ(report["changes"]["spoilt"]["max_abs"], "nan");
  EXPECT_THAT(text_of({"diff", first, second}),
              AllOf(HasSubstr("longer: float32 [1] to float32 [2]"),
                    HasSubstr("moved: 1 of 2 elements, by up to 1; relative 0.2")));
}

TEST_F(Ckpt, MergesTensorFlowsWorkers) {
  const Path copy = scratch_ / "copy";
  std::filesystem::copy(fixture("bundle/two_workers"), copy,
                        std::filesystem::copy_options::recursive);
  const Arguments merge{
      "merge",        "--to", copy / "ours/ckpt", copy / "input0/ckpt0", copy / "absent/ckpt",
      copy / "input1"};
  EXPECT_THAT(refusal_of(merge), HasSubstr("absent/ckpt.index is missing"));
  EXPECT_EQ(json_of(merge + Arguments{"--allow-missing", "--keep-old-dirs"})["merged"], 2);
  EXPECT_EQ(read_file(fs_, copy / "ours/ckpt.index"), read_file(fs_, copy / "merged/ckpt.index"));
  EXPECT_THAT(fs_.list(copy), ElementsAre("input0", "input1", "merged", "ours"));

  make_run();
  EXPECT_THAT(refusal_of({"merge", "--to", copy / "x", run_}), HasSubstr("a run's checkpoint"));
  text_of({"pin", copy / "ours"});
  EXPECT_THAT(refusal_of({"merge", "--to", copy / "x", copy / "ours/ckpt"}), HasSubstr("pinned"));
}

TEST_F(Ckpt, RemovesOnlyWhatIsNamedAndNotPinned) {
  make_run();
  const std::string first = run_ + "/checkpoint_1";
  text_of({"pin", first});
  EXPECT_THAT(text_of({"rm", first}), HasSubstr("it is pinned"));
  EXPECT_EQ(json_of({"rm", first, "--dataset-only"})["removed"], false);
  EXPECT_EQ(json_of({"unpin", first})["was_pinned"], true);
  EXPECT_EQ(json_of({"unpin", run_ + "/checkpoint_9"})["was_pinned"], false);
  EXPECT_EQ(json_of({"rm", first, "--dataset-only"})["removed"], true);
  check_resumable(fs_, 1, run_);
  text_of({"rm", run_ + "@1"});
  EXPECT_THAT(fs_.list(run_), ElementsAre("checkpoint", "checkpoint_2", "checkpoint_3"));
  EXPECT_EQ(read_state_file(fs_, run_).size(), 2);
  text_of({"rm", run_ + "/checkpoint_3/."});
  EXPECT_THAT(read_state_file(fs_, run_), ElementsAre(run_ + "/checkpoint_2/ckpt"));

  EXPECT_THAT(refusal_of({"pin", first}), HasSubstr("there is no"));
  EXPECT_THAT(refusal_of({"rm", run_}), HasSubstr("is a run"));
  EXPECT_THAT(refusal_of({"rm", scratch_.path()}), HasSubstr("it holds 'a run'"));
  write("several/a", {});
  EXPECT_THAT(refusal_of({"rm", write("several/b", {})}), HasSubstr("is a bundle"));
  EXPECT_THAT(refusal_of({"rm", scratch_ / "several"}), HasSubstr("several checkpoints"));
}

TEST_F(Ckpt, RewindsOnlyARunThatIsStopped) {
  EXPECT_THAT(refusal_of({"rewind", run_, "1"}), HasSubstr("not a run's folder"));
  make_run();
  {
    const RunFolder live(fs_, run_);
    EXPECT_THAT(refusal_of({"rewind", run_, "1"}), HasSubstr("in use by a running job"));
  }
  EXPECT_EQ(json_of({"rewind", run_, "1", "--skip-batches", "4"})["set_aside"].dump(), "[2,3]");
  EXPECT_THAT(text_of({"ls", run_}),
              AllOf(HasSubstr("resuming skips 4 batches"), HasSubstr("set-aside/checkpoint_3")));
}

TEST_F(Ckpt, AveragesWeightsIntoACheckpointOfItsOwn) {
  make_run();
  const std::string mean = scratch_ / "deep/mean/";
  EXPECT_EQ(json_of({"average", "--to", mean, run_ + "@1", run_ + "@3"})["averaged"], 3);
  EXPECT_EQ(verify_checkpoint(fs_, mean, 1), verify_checkpoint(fs_, run_ + "/checkpoint_3", 1));
  EXPECT_EQ(read_metadata(fs_, mean).score, std::nullopt);
  // The sample's values rise evenly with the step.
  StateLayout weights = sample_layout();
  weights.slots.clear();
  const RankState state(weights, 0);
  restore_state(fs_, state.restore_request(mean));
  EXPECT_TRUE(state.holds_step(2));
  EXPECT_EQ(json_of({"diff", mean, run_})["changed"].size(), 3);

  EXPECT_THAT(refusal_of({"average", "--to", mean, run_}), HasSubstr("already exists"));
  EXPECT_THAT(refusal_of({"average", "--to", scratch_ / "no", run_, fixture("bundle/dtypes")}),
              HasSubstr("cannot average"));
  EXPECT_THAT(fs_.list(scratch_.path()), ElementsAre("a run", "deep"));
}

TEST_F(Ckpt, AndRealTensorFlowReadEachOthersFiles) {
  const char* python = std::getenv("TROUPE_TF_PYTHON");
  if (python == nullptr) GTEST_SKIP() << "TROUPE_TF_PYTHON names no Python with TensorFlow";
  std::string text;
  while (text.size() < 4000) text += std::to_string(text.size()) + " words, ";
  const Arguments train{"train",
                        "data.train=" + scratch_.write("text", text),
                        "run.device=cpu",
                        "model.layers=2",
                        "model.width=10",
                        "model.heads=2",
                        "train.seq_len=7",
                        "train.steps=4",
                        "train.precision=fp32",
                        "checkpoint.every_steps=2"};
  for (const int ranks : {1, 3}) {
    const std::string run = scratch_ / ("ranks" + std::to_string(ranks));
    const Outcome trained = run_troupe(train + Arguments{"run.dir=" + run}, ranks);
    ASSERT_EQ(trained.code, 0) << trained;
  }
  const Outcome checked = Process(Arguments{python, fixture("../tensorflow_check.py"),
                                            scratch_.path(), troupe_command({}).front()})
                              .wait();
  EXPECT_EQ(checked.code, 0) << checked;
}

}  // namespace
}  // namespace troupe::checkpoint
