#include <algorithm>
#include <future>
#include <ranges>

#include "compute/parallel/solo_communicator.h"
#include "core/records.h"
#include "data/problems/records.h"
#include "tests/examples/samples.h"
#include "training/run.h"

namespace troupe::data {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;
using Problems = WithExamples;

constexpr const char* kSmall = "algorithmic_reverse_binary40_test";

/// A copy of the identity problem with a hundred cases of raw symbols, and a preset to go with it.
void register_tiny_algo() {
  if (problems().entries().contains("tiny_algo")) return;
  Problem problem = problems().find("algorithmic_identity_binary40");
  for (ProblemSplit* split : {&problem.train, &problem.dev}) {
    *split = {100, 1, [stored = split->draw](RandomKey key) {
                TokenIds symbols = stored(key).inputs;
                symbols.pop_back();
                for (std::int32_t& id : symbols) id -= kReservedIds;
                return Pair{symbols, symbols};
              }};
  }
  problems().add("tiny_algo", "a test's own", problem);

  compute::Preset preset = compute::presets().find("transformer_base");
  preset.model.width = 10;
  preset.model.layers = 1;
  preset.model.heads = 2;
  preset.recipe["train.batch_tokens"] = "10";
  preset.recipe["train.seq_len"] = "16";
  compute::presets().add("transformer_test", "a test's own", preset);
}

/// Draws from the problem, and returns the symbols as its encoders read them.
std::vector<Pair> draws(const std::string& name, ProblemSplit Problem::* split = &Problem::train) {
  const Problem& problem = problems().find("algorithmic_" + name);
  const std::int64_t vocab = problem.encoders({}).inputs->vocab();
  std::vector<Pair> pairs;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    Pair& pair = pairs.emplace_back((problem.*split).draw(key_from_seed(seed)));
    for (TokenIds* ids : {&pair.inputs, &pair.targets}) {
      EXPECT_EQ(ids->back(), kEndOfSequence);
      ids->pop_back();
      EXPECT_GE(std::ranges::min(*ids), kReservedIds);
      EXPECT_LT(std::ranges::max(*ids), vocab);
      for (std::int32_t& id : *ids) id -= kReservedIds;
    }
  }
  return pairs;
}

std::size_t longest_input(const std::vector<Pair>& pairs) {
  std::size_t longest = 0;
  for (const Pair& pair : pairs) longest = std::max(longest, pair.inputs.size());
  return longest;
}

TEST(Registry, HoldsTheModelsAndTheirPresets) {
  EXPECT_EQ(compute::default_preset("lstm_seq2seq"), "lstm_seq2seq");
  EXPECT_THAT(compute::presets().names(), Contains("transformer_base"));
}

TEST(Encoders, TurnSymbolsIntoIdsAndBack) {
  register_tiny_algo();
  const FeatureEncoders encoders = feature_encoders("tiny_algo", {});
  EXPECT_THAT(encoders.inputs->encode("0 1 0"), ElementsAre(2, 3, 2));
  EXPECT_THAT(encoders.targets->encode(" 0\t1  0\n"), ElementsAre(2, 3, 2));
  EXPECT_EQ(encoders.targets->decode(TokenIds{2, 3, 2, 1, 0}), "0 1 0");
  EXPECT_EQ(encoders.targets->vocab(), 4);
  for (const char* text : {"0 2", "-1", "a", "0,1", "99999999999"}) {
    EXPECT_THAT([&] { std::ignore = encoders.inputs->encode(text); },
                ThrowsMessage<InputError>(HasSubstr("from 0 to 1")));
  }
  const auto text = feature_encoders("", {}).inputs;
  EXPECT_EQ(text->decode(text->encode("caf\xC3\xA9\1")), "caf\xC3\xA9\1");
}

TEST(Algorithmic, CopiesReversesAndShifts) {
  for (const std::string kind : {"binary40", "decimal40"}) {
    for (const Pair& pair : draws("identity_" + kind)) EXPECT_EQ(pair.targets, pair.inputs);
  }
  for (const std::string kind :
       {"binary40", "decimal40", "binary40_test", "nlplike8k", "nlplike32k"}) {
    for (const Pair& pair : draws("reverse_" + kind)) {
      EXPECT_EQ(pair.targets, TokenIds(pair.inputs.rbegin(), pair.inputs.rend()));
    }
  }
  for (Pair pair : draws("shift_decimal40")) {
    for (std::int32_t& symbol : pair.inputs) symbol += 10;
    EXPECT_EQ(pair.targets, pair.inputs);
  }
  EXPECT_EQ(longest_input(draws("reverse_decimal40")), 40);
  EXPECT_EQ(longest_input(draws("reverse_decimal40", &Problem::test)), 40);
  EXPECT_GT(longest_input(draws("reverse_decimal40", &Problem::dev)), 390);
  EXPECT_EQ(longest_input(draws("reverse_binary40_test")), 10);
}

TEST(Algorithmic, DrawsWordsByZipfsLaw) {
  double words = 0;
  std::map<int, double> counts;
  for (const Pair& pair : draws("reverse_nlplike8k")) {
    for (const int word : pair.inputs) ++counts[word];
    words += static_cast<double>(pair.inputs.size());
  }
  EXPECT_NEAR(words / 400, 35.5, 1.5);
  EXPECT_NEAR(counts[1] / counts[2], std::pow(2, 1.3), 0.25);
  EXPECT_EQ(counts[0], 0);
}

TEST(Algorithmic, AddsAndMultiplies) {
  constexpr std::int64_t kPrime = 1'000'000'007;
  for (const auto& [name, base] : std::map<std::string, int>{{"addition_binary40", 2},
                                                             {"addition_decimal40", 10},
                                                             {"multiplication_binary40", 2},
                                                             {"multiplication_decimal40", 10}}) {
    const auto value = [&, radix = base](std::span<const std::int32_t> digits) {
      EXPECT_TRUE(digits.size() == 1 || digits.back() != 0);
      EXPECT_LT(std::ranges::max(digits), radix);
      std::int64_t sum = 0;
      for (const int digit : std::views::reverse(digits)) sum = (sum * radix + digit) % kPrime;
      return sum;
    };
    const std::vector<Pair> pairs = draws(name);
    for (const Pair& pair : pairs) {
      const auto separator = std::ranges::find(pair.inputs, base);
      const std::int64_t a = value({pair.inputs.begin(), separator});
      const std::int64_t b = value({separator + 1, pair.inputs.end()});
      EXPECT_EQ(value(pair.targets), (name.starts_with("add") ? a + b : a * b) % kPrime);
    }
    EXPECT_EQ(longest_input(pairs), 40);
  }
}

TEST_F(Problems, TestExamplesAreNotInTheTrainingSet) {
  const ProblemRecords records(fs_, kSmall, cache_);
  const std::vector<Pair> test = pairs_in(records.find_or_draw(RecordSplit::kTest));
  const std::vector<Pair> train = pairs_in(records.find(RecordSplit::kTrain));
  EXPECT_EQ(train.size(), 1000);
  EXPECT_EQ(test.size(), 200);
  for (const Pair& pair : test)
    EXPECT_EQ(std::ranges::count(train, pair) + std::ranges::count(test, pair), 1);
  EXPECT_EQ(
      open({.problem = kSmall, .eval_split = EvalSplit::kTest, .has_encoder = true}).summary(),
      "1,000 examples for training, 200 examples for evaluation");
}

TEST_F(Problems, JobsThatShareAFolderMayAllMakeThem) {
  const auto job = [&] { return open({.problem = kSmall, .has_encoder = true}).fingerprint(); };
  std::vector<std::future<Fingerprint>> jobs(4);
  for (auto& each : jobs) each = std::async(std::launch::async, job);
  const Fingerprint expected = job();
  for (auto& each : jobs) EXPECT_EQ(each.get(), expected);
  EXPECT_EQ(fs_.list(cache_).size(), 4);
}

TEST_F(Problems, PairsAreDealtToShardsAndShuffled) {
  const ProblemRecords records(fs_, "text_to_text", cache_);
  std::string lines;
  for (int i = 0; i < 200; ++i) lines += fmt::format("{0}\t{0}\n", i);
  const std::vector<Path> files{dir_.write("a.tsv", lines)};
  records.convert(RecordSplit::kTrain, files, {symbol_encoder(200), symbol_encoder(200)}, 1);
  const std::vector<Path> shards = records.find(RecordSplit::kTrain);
  ASSERT_EQ(shards.size(), 10);
  EXPECT_EQ(shards[3].filename(), "text_to_text-train-00003-of-00010");
  std::vector<int> symbols;
  for (const Pair& pair : pairs_in({shards[3]})) symbols.push_back(pair.inputs[0] - kReservedIds);
  EXPECT_FALSE(std::ranges::is_sorted(symbols));
  std::ranges::sort(symbols);
  for (int i = 0; i < 20; ++i) EXPECT_EQ(symbols.at(i), 10 * i + 3);
  EXPECT_THAT(refusal({.problem = "text_to_text", .has_encoder = true}),
              HasSubstr("another data.tokenizer"));
  EXPECT_THAT(
      refusal({.train = {shards[3]}, .tokenizer = write_chat_tokenizer(dir_), .has_encoder = true}),
      HasSubstr("another data.tokenizer"));

  // As after a kill between two renames.
  fs_.remove(shards[9]);
  EXPECT_THAT(records.find(RecordSplit::kTrain), IsEmpty());
  records.convert(RecordSplit::kTrain, files, {symbol_encoder(200), symbol_encoder(200)}, 1);
  EXPECT_EQ(records.find(RecordSplit::kTrain), shards);
  EXPECT_EQ(fs_.list(cache_).size(), 11);
}

TEST_F(Problems, ReadWhatTensorFlowWrote) {
  const std::string name = "algorithmic_identity_binary40";
  const std::vector<Pair> first = pairs_in({fixture(name + "-train-00000-of-00002")});
  ASSERT_EQ(first.size(), 6);
  EXPECT_EQ(first[4], (Pair{{3, 2, 2, 1}, {3, 2, 2, 1}}));
  EXPECT_EQ(pairs_in({fixture("identity.tfrecord.gz")}), first);
  EXPECT_EQ(open({.train = {fixture("identity.tfrecord.gz")}, .has_encoder = true}).vocab(), 4);

  std::filesystem::copy(fixture(""), cache_);
  const DatasetOptions options{.problem = name, .has_encoder = true, .context = 500};
  EXPECT_EQ(open(options).summary(), "12 examples for training, 2 examples for evaluation");
  EXPECT_THAT(refusal({.train = {fixture("mixed.tfrecord")}, .has_encoder = true}),
              HasSubstr("mixed.tfrecord\", record at offset 0: it has no list of integers"));
}

TEST_F(Problems, DoNotCompleteAnotherWritersShardsWithTheirOwn) {
  dir_.write(cache_ / (std::string(kSmall) + "-train-00001-of-00002"), to_record({{2, 1}, {2, 1}}));
  EXPECT_THAT(refusal({.problem = kSmall, .has_encoder = true}), HasSubstr("lacks a shard"));
  EXPECT_EQ(fs_.list(cache_).size(), 1);
}

TEST_F(Problems, ADamagedRecordIsRefusedWithItsFileAndOffset) {
  const std::string record = to_record({{2, 3, 1}, {3, 2, 1}});
  const auto after_one = [&](const std::string& bytes, std::int64_t vocab = 0) {
    return refusal(
        {.train = {dir_.write("a.tfrecord", record + bytes)}, .vocab = vocab, .has_encoder = true});
  };
  const std::string place = fmt::format("a.tfrecord\", record at offset {}: ", record.size());
  // In the length, its checksum, the payload and its checksum.
  for (const std::size_t i : {std::size_t{1}, std::size_t{9}, std::size_t{20}, record.size() - 1}) {
    std::string flipped = record;
    flipped[i] ^= 1;
    EXPECT_THAT(after_one(flipped), HasSubstr(place + "it is damaged"));
    EXPECT_THAT(after_one(record.substr(0, i)), HasSubstr(place + "it is cut short"));
  }
  std::string other;
  append_record(other, "\xFF\xFF");
  EXPECT_THAT(after_one(other), HasSubstr(place + "it is not an Example"));
  EXPECT_THAT(after_one(to_record({{-1}, {1}})), HasSubstr(place + "its inputs hold -1"));
  EXPECT_THAT(after_one(to_record({{9}, {1}}), 4), HasSubstr(place + "it has the id 9"));
}

TEST_F(Problems, PaddingIsLeftOutOfASourceAndHasNoWeightInATarget) {
  const std::string file = dir_.write("a.tfrecord", to_record({{0, 3, 0, 2, 0}, {2, 0, 3, 0, 0}}));
  const Batch batch = whole(open({.train = {file}, .has_encoder = true}).train());
  EXPECT_THAT(batch.source.tokens, ElementsAre(3, 2));
  EXPECT_THAT(batch.source.positions, ElementsAre(1, 3));
  EXPECT_THAT(batch.tokens, ElementsAre(0, 2, 0));
  EXPECT_THAT(batch.loss_weights, ElementsAre(1, 0, 1));
}

TEST_F(Problems, AProgramsOwnRunsOneTrainingAndOneEvaluationStep) {
  register_tiny_algo();
  compute::SoloCommunicator alone;
  const training::SettingsRequest request(
      fs_, {"run.dir=" + (dir_ / "run").native(), "run.device=cpu", "run.threads=1",
            "data.problem=tiny_algo", "model.hparams=transformer_test", "train.steps=1",
            "train.eval_steps=1"});
  const training::Run run = training::open_run(fs_, alone, request);
  training::Trainer& trainer = *run.trainer;
  EXPECT_EQ(trainer.settings().model.vocab, 4);
  EXPECT_EQ(trainer.settings().model.width, 10);
  EXPECT_THAT(fs_.list(cache_), AllOf(Contains("tiny_algo-train-00000-of-00001"),
                                      Contains("tiny_algo-dev-00000-of-00001")));

  trainer.forward_backward();
  const training::StepOutcome outcome = trainer.update({});
  EXPECT_TRUE(outcome.finite);
  EXPECT_GT(outcome.record.grad_norm, 0);
  ASSERT_TRUE(trainer.evaluation_is_due());
  const Score score = trainer.evaluate().value_or(Score());
  EXPECT_GT(score.loss, 0);
  EXPECT_EQ(score.accuracy_top5, 1);
}

}  // namespace
}  // namespace troupe::data
