// The registered models and presets, and what a program can add to them.
#include <gmock/gmock.h>

#include <cmath>

#include "compute/cpu/cpu_backend.h"
#include "compute/network.h"
#include "compute/ops/ops.h"
#include "compute/parallel/solo_communicator.h"
#include "data/problems/problem.h"
#include "tests/support/process.h"

namespace troupe::compute {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

ModelConfig preset_model(const std::string& name, std::int64_t vocab = 4) {
  ModelConfig config = presets().find(name).model;
  if (config.vocab == 0) config.vocab = vocab;
  return config;
}

std::int64_t parameter_count(const ModelConfig& config) {
  ParameterLayout layout;
  architectures().find(config.name).build(resolve(config), layout);
  std::int64_t count = 0;
  for (const ParameterGroup& group : layout.groups()) {
    for (const Parameter& parameter : group.parameters())
      count += element_count(parameter.spec.shape);
  }
  return count;
}

TEST(Presets, HaveThePublishedModelsSizes) {
  for (const auto& [name, count] :
       std::map<std::string, std::int64_t>{{"gpt2", 124'439'808},
                                           {"smollm2-135m", 134'515'008},
                                           {"llama3.2-1b", 1'235'814'400},
                                           {"llama3.2-3b", 3'212'749'824},
                                           {"llama3.1-8b", 8'030'261'248},
                                           {"qwen2.5-0.5b", 494'032'768},
                                           {"qwen2.5-1.5b", 1'543'714'304},
                                           {"qwen3-0.6b", 596'049'920},
                                           {"qwen3-8b", 8'190'735'360},
                                           {"t5-small", 60'506'624},
                                           {"t5-base", 222'903'552},
                                           {"t5-large", 737'668'096},
                                           {"t5-v1.1-small", 76'961'152},
                                           {"t5-v1.1-base", 247'577'856},
                                           {"t5-v1.1-large", 783'150'080},
                                           {"t5-v1.1-xl", 2'849'757'184},
                                           {"t5-v1.1-xxl", 11'135'332'352}}) {
    EXPECT_EQ(parameter_count(preset_model(name)), count) << name;
  }
}

TEST(Presets, AllBuildAndEachModelHasADefault) {
  for (const std::string& name : presets().names()) {
    EXPECT_GT(parameter_count(preset_model(name)), 0) << name;
  }
  for (const std::string& name : architectures().names()) {
    EXPECT_EQ(presets().find(default_preset(name)).model.name, name);
  }
}

TEST(Models, RefuseWhatTheyWouldIgnoreOrCannotDo) {
  const auto expect_refusal = [](const std::string& preset, const auto& change, const char* text) {
    ModelConfig config = preset_model(preset);
    change(config);
    EXPECT_THAT([&] { resolve(config); }, ThrowsMessage<InputError>(HasSubstr(text)));
  };
  expect_refusal(
      "tiny", [](ModelConfig& c) { c.rope_theta = 5; }, "model.rope_theta has no bearing on gpt2");
  expect_refusal("llama-tiny", [](ModelConfig& c) { c.head_size = 7; }, "even width, not 7");
  expect_refusal("t5-tiny", [](ModelConfig& c) { c.kv_heads = 2; }, "use model.kv_heads=4");
  expect_refusal("t5-tiny", [](ModelConfig& c) { c.relative_distance = 16; }, "relative_distance");
  expect_refusal("lstm_seq2seq", [](ModelConfig& c) { c.heads = 2; }, "no attention");
}

/// A narrow transformer_base on one example of the binary identity problem.
class NarrowTransformer : public ::testing::Test {
 protected:
  NarrowTransformer() {
    const data::FeatureEncoders encoders =
        data::feature_encoders("algorithmic_identity_binary40", data::Tokenizer());
    ModelConfig config = preset_model("transformer_base", encoders.targets->vocab());
    config.width = 10;
    config.layers = 1;
    config.heads = 2;
    learner_ = std::make_unique<Learner>(*backend_, LearnerOptions{config});
    learner_->initialize();

    const data::TokenIds ids = encoders.targets->encode("0 1 0");
    batch_ = {.tokens = {Batch::kDecoderStart, ids.at(0), ids.at(1)},
              .targets = ids,
              .positions = {0, 1, 2},
              .loss_weights = {1, 1, 1},
              .segment_offsets = {0, 3},
              .source = {encoders.inputs->encode("0 1 0"), {0, 1, 2}, {0, 3}}};
  }

  struct Predictions {
    Shape shape;
    std::vector<float> values;
  };

  Predictions predict(bool training) {
    Network& network = learner_->network();
    Tape& tape = network.tape;
    const DeviceBatch batch = network.uploader.upload(batch_, key_from_seed(1));
    tape.begin({.dropout_seed = training ? batch.dropout_seed : nullptr});
    const Tensor x = network.model->decode(tape, batch, network.model->encode(tape, batch.source));
    const OutputLayer output = network.model->output();
    const Buffer scores =
        tape.use(*output.group, [&] { return logits(tape, x.values, *output.table); });

    Predictions result{{batch.segments.count, scores.rows / batch.segments.count, scores.cols}};
    for (std::int64_t row = 0; row < scores.rows; ++row) {
      const auto* first = scores.slice_rows(row, 1).as<float>();
      result.values.insert(result.values.end(), first, first + scores.cols);
    }
    return result;
  }

  SoloCommunicator communicator_;
  std::unique_ptr<Backend> backend_ = make_cpu_backend(communicator_, 1);
  std::unique_ptr<Learner> learner_;
  Batch batch_;
};

TEST_F(NarrowTransformer, PredictsEachTargetInEvaluation) {
  const Predictions predictions = predict(/*training=*/false);
  ASSERT_EQ(predictions.shape, (Shape{1, 3, 4}));
  double loss = 0;
  for (int t = 0; t < 3; ++t) {
    double total = 0;
    for (int id = 0; id < 4; ++id) total += std::exp(predictions.values[4 * t + id]);
    loss += std::log(total) - predictions.values[4 * t + batch_.targets[t]];
  }
  EXPECT_NEAR(learner_->evaluate(batch_).loss, loss, 1e-5);
}

TEST_F(NarrowTransformer, PredictsInTrainingAndReusesItsParameters) {
  const std::vector<const ParameterSpec*> parameters = learner_->parameters();
  const Predictions first = predict(/*training=*/true);
  EXPECT_EQ(first.shape, (Shape{1, 3, 4}));
  EXPECT_NE(first.values, predict(/*training=*/false).values);
  EXPECT_EQ(first.values, predict(/*training=*/true).values);
  EXPECT_EQ(learner_->parameters(), parameters);
}

TEST(CustomProgram, TrainsAndDecodesWithItsOwnModelPresetAndProblem) {
  const ScratchDir scratch;
  const std::string run = (scratch.path() / "run").string();
  const auto custom = [](const Arguments& arguments) {
    const Outcome outcome = Process(Arguments{TROUPE_CUSTOM_PROGRAM} + arguments).wait();
    EXPECT_EQ(outcome.code, 0) << outcome;
    return outcome.out;
  };
  EXPECT_THAT(custom({"list", "models"}), HasSubstr("shallow"));
  custom({"train", "run.dir=" + run, "run.threads=1", "model.hparams=shallow_tiny",
          "data.problem=sort_digits", "train.steps=300"});
  EXPECT_EQ(custom({"generate", run, "--prompt", "7 2 4", "--temperature", "0"}), "2 4 7\n");

  const Outcome plain = run_troupe({"eval", run});
  EXPECT_NE(plain.code, 0);
  EXPECT_THAT(plain.err, HasSubstr("shallow"));
}

}  // namespace
}  // namespace troupe::compute
