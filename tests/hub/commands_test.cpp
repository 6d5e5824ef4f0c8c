// Import, export and evaluation as users meet them, on a small model that troupe made.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>

#include "checkpoint/safetensors.h"
#include "core/error.h"
#include "tests/support/faulty_file_system.h"
#include "tests/support/training_run.h"
#include "training/hub/export.h"
#include "training/hub/saved_model.h"

namespace troupe::training {
namespace {

namespace files = std::filesystem;
using Json = nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;

FileSystem& disk() { return local_file_system(); }

Outcome succeed(const Arguments& arguments, int ranks = kAlone) {
  Outcome outcome = run_troupe(arguments, ranks);
  if (outcome.code != 0) throw Error(outcome.err);
  return outcome;
}

std::string refused(const Arguments& arguments) {
  const Outcome outcome = run_troupe(arguments);
  EXPECT_EQ(outcome.code, 2) << outcome;
  return outcome.err;
}

/// Each file's contents, by name.
std::map<std::string, std::string> contents_of(FileSystem& fs, const Path& folder) {
  std::map<std::string, std::string> contents;
  for (const std::string& name : fs.list(folder)) {
    if (!is_directory(fs, folder / name)) contents[name] = read_file(fs, folder / name);
  }
  return contents;
}

/// A run of two steps, and the folder that it was exported to.
struct Published {
  explicit Published(const std::string& model = "llama", const Arguments& settings = {})
      : run(Arguments{"model.name=" + model, "model.ffn=40", "train.steps=2",
                      "train.precision=fp32"} +
            settings) {
    run.train();
    hub::export_model(disk(), run.dir(), folder, {});
  }

  /// Merges `patch` into the original config.json.
  void edit_config(const std::string& patch) {
    if (config.is_null()) config = Json::parse(read_file(disk(), folder / "config.json"));
    Json edited = config;
    edited.merge_patch(Json::parse(patch));
    run.files.write("hub/config.json", edited.dump());
  }

  void set_weight(const std::string& tensor, float value) const {
    const auto stored = checkpoint::open_safetensors(disk(), folder).at(tensor);
    std::string contents = read_file(disk(), stored.path);
    std::memcpy(&contents[stored.offset], &value, sizeof value);
    run.files.write(stored.path, contents);
  }

  [[nodiscard]] std::string refusal() const {
    try {
      read_model(disk(), folder);
    } catch (const InputError& error) {
      return error.what();
    }
    return "accepted";
  }

  [[nodiscard]] Arguments fine_tune(const Arguments& settings) const {
    return Arguments{"train",
                     "run.dir=" + (run.files / "tuned").string(),
                     "model.init_from=" + folder.string(),
                     "data.train=" + run.text_file,
                     "run.device=cpu",
                     "run.threads=1",
                     "train.steps=4"} +
           settings;
  }

  [[nodiscard]] Json score(const Path& model, int ranks = kAlone) const {
    return Json::parse(
        succeed({"eval", model, "data.eval=" + run.text_file, "run.device=cpu", "run.threads=1",
                 "train.precision=fp32", "train.seq_len=16", "--json"},
                ranks)
            .out);
  }

  TrainingRun run;
  Path folder = run.files / "hub";
  Json config;
};

TEST(Hub, AnExportedModelScoresAsItsRunDoesOnAnyRanks) {
  for (const char* name : {"gpt2", "llama"}) {
    const Published model(name);
    const Json own = model.score(model.run.dir());
    const Json exported = model.score(model.folder, 3);
    EXPECT_EQ(own.at("step"), 2);
    EXPECT_EQ(exported.at("tokens"), own.at("tokens"));
    for (const std::string_view metric : kMetricNames) {
      EXPECT_NEAR(exported.at(metric).get<double>(), own.at(metric).get<double>(), 1e-4) << metric;
    }
  }
}

TEST(Hub, ALlamaWithBiasesAndHeadNormsComesBack) {
  const Published model("llama", {"model.qkv_bias=true", "model.qk_norm=true"});
  // A folder is scored in batches of another size.
  EXPECT_NEAR(model.score(model.folder).at("loss").get<double>(),
              model.score(model.run.dir()).at("loss").get<double>(), 1e-6);
  model.set_weight("model.layers.0.self_attn.o_proj.bias", 0.5F);
  EXPECT_THAT(model.refusal(), HasSubstr(R"(o_proj.bias" is not zero)"));
}

TEST(Hub, WeightsThatAreReadStraightIntoBf16ScoreAsTheyDidInTraining) {
  TrainingRun run({"train.steps=2", "train.precision=bf16", "data.eval_fraction=0.1"});
  run.train();
  const double trained = run.metrics().back().at("eval_loss");
  const auto loss = [&](const Arguments& model, int ranks = kAlone) {
    const Arguments eval = Arguments{"eval"} + model + Arguments{"run.threads=1", "--json"};
    return Json::parse(succeed(eval, ranks).out).at("loss").get<double>();
  };
  EXPECT_NEAR(loss({run.dir()}), trained, 1e-6);
  EXPECT_NEAR(loss({run.dir(), "parallel.shard=full"}, 3), trained, 1e-4);

  const Arguments given = {"data.eval=" + run.text_file, "train.precision=bf16", "train.seq_len=16",
                           "train.batch_size=8"};
  const double own = loss(Arguments{run.dir()} + given);
  for (const std::string type : {"fp32", "bf16"}) {
    succeed({"export", run.dir(), run.files / type, "--dtype", type});
    EXPECT_EQ(loss(Arguments{run.files / type} + given), own) << type;
  }
}

TEST(Hub, AFolderIsScoredInFp32UnlessToldOtherwise) {
  const Published model;
  const Arguments eval = {"eval", model.folder, "data.eval=" + model.run.text_file, "--json"};
  const std::string plain = succeed(eval).out;
  EXPECT_EQ(plain, succeed(eval + Arguments{"train.precision=fp32"}).out);
  EXPECT_NE(plain, succeed(eval + Arguments{"train.precision=bf16"}).out);
}

TEST(Hub, ShardsHoldWhatOneFileDoes) {
  const Published model("gpt2");
  const Path shards = model.run.files / "a/b/shards";
  succeed({"export", model.folder, shards, "--shard-gb", "2e-5"});
  EXPECT_TRUE(exists(disk(), shards / "model.safetensors.index.json"));
  succeed({"export", shards, model.run.files / "again"});
  EXPECT_TRUE(contents_of(disk(), model.run.files / "again") == contents_of(disk(), model.folder));
}

TEST(Hub, ACheckpointOutlivesTheFolderThatItStartedFrom) {
  const Published model;
  const ScratchDir& scratch = model.run.files;
  scratch.write("hub/chat_template.jinja", "{{ messages }}");
  scratch.write("hub/generation_config.json", R"({"eos_token_id": [10, 46], "top_k": 7})");
  succeed(model.fine_tune({"run.dir=" + (scratch / "unbroken").string()}));
  succeed(model.fine_tune({"train.stop_at=2"}));
  files::remove_all(model.folder);

  succeed(model.fine_tune({}));
  EXPECT_THAT(differences(read_state(disk(), scratch / "tuned", 4),
                          read_state(disk(), scratch / "unbroken", 4)),
              testing::IsEmpty());
  const Json score = model.score(scratch / "tuned");
  files::rename(scratch / "tuned/checkpoint_4", scratch / "alone");
  files::remove_all(scratch / "tuned");
  EXPECT_EQ(model.score(scratch / "alone"), score);
  succeed({"generate", scratch / "alone", "--prompt", "the", "--max-tokens", "3"});
  succeed({"export", scratch / "alone", model.folder});
  auto exported = contents_of(disk(), model.folder);
  EXPECT_EQ(exported["chat_template.jinja"], "{{ messages }}");
  EXPECT_EQ(Json::parse(exported["generation_config.json"]),
            Json::parse(R"({"eos_token_id": [10, 46], "top_k": 7})"));
}

TEST(Hub, WhatTroupeLacksIsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"model_type": "mistral"})", "model_type is \"mistral\""},
      {R"({"architectures": ["LlamaForSequenceClassification"]})", "SequenceClassification"},
      {R"({"sliding_window": 8})", "no sliding windows"},
      {R"({"model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 1})", "sliding"},
      {R"({"model_type": "qwen3", "layer_types": ["sliding_attention"]})", "layer_types"},
      {R"({"rope_scaling": {"type": "yarn", "factor": 4}})", "\"yarn\""},
      {R"({"rope_parameters": {"rope_type": "linear"}})", "\"linear\""},
      {R"({"rope_scaling": {"rope_type": "llama3"}})", "lacks factor"},
      {R"({"rope_parameters": {"partial_rotary_factor": 0.5}})", "partial_rotary_factor is 0.5"},
      {R"({"hidden_act": "gelu"})", "hidden_act"},
      {R"({"mlp_bias": true})", "mlp_bias"},
      {R"({"attention_bias": true})", "attention_bias"},
      {R"({"quantization_config": {"bits": 4}})", "quantized"},
      {R"({"auto_map": {}})", "own Python code"},
      {R"({"hidden_size": "24"})", "hidden_size is \"24\": it must be a whole number"},
      {R"({"num_hidden_layers": 1000000000})", "model.layers"},
      {R"({"num_attention_heads": 0})", "num_attention_heads is 0"},
      {R"({"model_type": "gpt2", "activation_function": "gelu"})", "activation_function"},
      {R"({"model_type": "gpt2", "scale_attn_by_inverse_layer_idx": true})", "by depth"},
      {R"({"model_type": "t5", "feed_forward_proj": "gated-silu"})", "feed_forward_proj"},
      {R"({"model_type": "t5", "decoder_start_token_id": 5})", "decoder_start_token_id"},
      {R"({"num_hidden_layers": 3})", "model.layers.2.input_layernorm.weight is missing"},
      {R"({"num_hidden_layers": 1})", "\"model.layers.1.input_layernorm.weight\" has no place"},
      {R"({"intermediate_size": 48})", "has the shape [40, 24], not [48, 24]"},
      {R"({"tie_word_embeddings": false})", "lm_head.weight is missing"},
      {R"({"mlp_bias": false, "rope_scaling": {}, "use_cache": false})", "accepted"}};
  Published model;
  for (const auto& [patch, message] : cases) {
    model.edit_config(patch);
    EXPECT_THAT(model.refusal(), HasSubstr(message));
  }
}

TEST(Hub, AWrongFolderIsRefusedWithTheCure) {
  const Published model;
  EXPECT_THAT(refused({"eval", "some-team/some-model"}), HasSubstr("hf download some-team/"));
  EXPECT_THAT(refused({"eval", model.folder / "model.safetensors"}), HasSubstr("name the folder"));
  EXPECT_THAT(refused({"eval", model.folder}), HasSubstr("data.eval=FILE"));
  files::resize_file(model.folder / "model.safetensors", 9000);
  EXPECT_THAT(refused(model.fine_tune({})), HasSubstr("model.safetensors\" is cut short"));
  files::rename(model.folder / "model.safetensors", model.folder / "pytorch_model.bin");
  EXPECT_THAT(model.refusal(), AllOf(HasSubstr("pytorch_model.bin"), HasSubstr("save_pretrained")));
  files::rename(model.folder / "config.json", model.folder / "adapter_config.json");
  EXPECT_THAT(model.refusal(), HasSubstr("holds an adapter"));
}

TEST(Hub, SettingsCannotChangeWhatTheWeightsMean) {
  Published model("gpt2");
  EXPECT_THAT(refused(model.fine_tune({"model.heads=3"})), HasSubstr("trained with 2"));
  EXPECT_THAT(refused(model.fine_tune({"model.layers=1"})), HasSubstr("model.layers is 1"));
  EXPECT_THAT(refused(model.fine_tune(
                  {"model.init_from=" + model.run.dir().string(), "model.norm_eps=0.1"})),
              HasSubstr("model.norm_eps is 0.1"));
  model.edit_config(R"({"attn_pdrop": 0.25})");
  EXPECT_THAT(refused(model.fine_tune({})),
              AllOf(HasSubstr("attn_pdrop 0.25"), HasSubstr("model.dropout")));
  succeed(model.fine_tune({"model.dropout=0.1"}));
}

TEST(Hub, AModelIsUsedOnlyWithItsOwnIdsAndPositions) {
  const Published model("gpt2");
  const Path other = model.run.files / "other.json";
  Json tokenizer = Json::parse(read_file(disk(), model.folder / "tokenizer.json"));
  std::swap(tokenizer["model"]["vocab"]["a"], tokenizer["model"]["vocab"]["b"]);
  model.run.files.write(other, tokenizer.dump());
  for (const Path& saved : {model.folder, model.run.dir()}) {
    for (const Arguments& use : {Arguments{"eval", saved, "data.eval=" + model.run.text_file},
                                 Arguments{"generate", saved, "--prompt=a"}}) {
      EXPECT_THAT(refused(use + Arguments{"data.tokenizer=" + other.string()}),
                  HasSubstr("data.tokenizer is not the one that the model learned with"));
      EXPECT_THAT(refused(use + Arguments{"model.context=999"}), HasSubstr("has weights for"));
    }
  }

  const Arguments generate = {"generate", model.folder, "--prompt=a", "--max-tokens=4", "--json"};
  const std::string own = succeed(generate).out;
  files::rename(model.folder / "tokenizer.json", model.folder / "vocab.json");
  EXPECT_THAT(refused(generate), HasSubstr("tokenizer.json"));
  EXPECT_EQ(succeed(generate + Arguments{"data.tokenizer=bytes"}).out, own);
}

TEST(Export, LeavesOtherFilesAloneAndRefusesWhatDoesNotFit) {
  const Published model;
  const ScratchDir place;
  place.write("notes.txt", "mine");
  EXPECT_THAT(refused({"export", model.folder, place.path()}), HasSubstr("already exists"));
  EXPECT_THAT(refused({"export", model.folder, place / "notes.txt"}), HasSubstr("already exists"));
  EXPECT_THAT(refused({"export", model.folder, model.run.checkpoint(2) / "hub"}),
              HasSubstr("a run may remove"));
  model.set_weight("model.norm.weight", 70000);
  EXPECT_THAT(refused({"export", model.folder, place / "out", "--dtype", "fp16"}),
              HasSubstr("model.norm.weight holds 70000, which is too large for float16"));
  model.set_weight("model.norm.weight", NAN);
  EXPECT_THAT(refused({"export", model.folder, place / "out"}), HasSubstr("holds a NaN"));
  EXPECT_THAT(disk().list(place.path()), testing::ElementsAre("notes.txt"));
  EXPECT_EQ(read_file(disk(), place / "notes.txt"), "mine");
}

class ExportFaults : public testing::TestWithParam<bool> {
 protected:
  ExportFaults() {
    const Published model;
    make_directories(fs, "/hub");
    for (const auto& [name, bytes] : contents_of(disk(), model.folder)) {
      write_file(fs, "/hub/" + name, bytes);
    }
    fs.sync_directory("/hub");
    make_directories(fs, GetParam() ? "/new/out" : "/new");
  }

  static void export_in(FileSystem& in) {
    hub::export_model(in, "/hub", "/new/out", {.file_bytes = 30'000});
  }

  FaultyFileSystem fs;
};

TEST_P(ExportFaults, APowerCutLeavesAWholeModelOrNone) {
  std::vector<std::unique_ptr<FaultyFileSystem>> crashes;
  fs.before_each([&](const auto& operation) {
    if (!operation.changes_something()) return;
    crashes.push_back(fs.after_crash(FaultyFileSystem::Crash::kPowerAtRandom, crashes.size()));
  });
  export_in(fs);
  const auto whole = contents_of(fs, "/new/out");
  EXPECT_TRUE(contents_of(*fs.after_crash(FaultyFileSystem::Crash::kPower), "/new/out") == whole);
  ASSERT_GT(crashes.size(), 20);
  for (const auto& crash : crashes) {
    if (!exists(*crash, GetParam() ? "/new/out/config.json" : "/new/out")) continue;
    EXPECT_TRUE(contents_of(*crash, "/new/out") == whole);
  }
}

TEST_P(ExportFaults, AFullDiskLeavesNothing) {
  fs.before_each([](const auto& operation) {
    if (operation.name == "write_at" && operation.path.filename() == "tokenizer.json") {
      FaultyFileSystem::fail(operation, ENOSPC);
    }
  });
  EXPECT_THROW(export_in(fs), IoError);
  EXPECT_THAT(fs.list(GetParam() ? "/new/out" : "/new"), testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(IntoAnEmptyFolder, ExportFaults, testing::Bool());

TEST(Transformers, AgreesOnEveryVariant) {
  const char* python = std::getenv("TROUPE_TORCH_PYTHON");
  if (python == nullptr) GTEST_SKIP() << "TROUPE_TORCH_PYTHON names no Python with transformers";
  const Outcome checked =
      Process(Arguments{python, "-B", "-m", "tests.hub.transformers_check", "--troupe",
                        troupe_command({}).front(), "--mpirun", troupe_command({}, 2).front()},
              {"PYTHONPATH=" TROUPE_SOURCE_DIR})
          .wait();
  EXPECT_EQ(checked.code, 0) << checked;
}

}  // namespace
}  // namespace troupe::training
