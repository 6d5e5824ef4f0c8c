// Generation on any back end, against full passes of the same model.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>

#include "compute/decoding/decoder.h"
#include "compute/decoding/generator.h"
#include "tests/compute/op_fixture.h"

namespace troupe::compute::testing {
namespace {

using std::int64_t;
using Tokens = Decoder::Tokens;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class DecodingTest : public OpTest {
 protected:
  static constexpr int64_t kContext = 12;

  void TearDown() override { learner_.reset(); }

  /// Its weights are large, so that each token bears on all later ones.
  void build(const std::string& architecture, int64_t vocab, int64_t layers = 1) {
    ModelConfig config = presets().find(default_preset(architecture)).model;
    config.layers = layers;
    config.decoder_layers = config.head_size = 0;
    config.width = config.ffn = 8;
    config.heads = architecture == "lstm_seq2seq" ? 1 : 2;
    config.kv_heads = architecture == "llama" ? 1 : 0;
    config.vocab = vocab;
    config.context = kContext;
    learner_.reset();
    learner_ = std::make_unique<Learner>(
        backend(), LearnerOptions{.model = config, .precision = type(), .trains = false});
    for (const ParameterGroup& group : network().layout.groups()) {
      for (const Parameter& parameter : group.parameters()) {
        std::vector<float> values(element_count(parameter.spec.shape));
        for (float& value : values) value = static_cast<float>(generator_() % 1401) / 1000 - 0.7F;
        write(parameter, values);
      }
    }
    learner_->adopt_state(0);
  }

  /// From the parameter's first element on.
  void write(const Parameter& parameter, const std::vector<float>& values) {
    const std::int64_t count = std::ssize(values);
    const Buffer sent = network().arena.allocate(DType::kFloat32, 1, count);
    backend().upload(sent.data, std::as_bytes(std::span(values)));
    const Matrix weights = network().store.owned_master(parameter);
    backend().convert(sent, Matrix::dense(weights.data, weights.dtype, 1, count));
  }

  Network& network() { return learner_->network(); }

  /// Of the token that follows `generated`, from one pass over the whole sequence alone.
  std::vector<double> full_pass_logits(const Tokens& prompt, const Tokens& generated) {
    const auto lay_out = [](auto& sequences, const Tokens& tokens) {
      sequences.tokens = tokens;
      sequences.positions.resize(tokens.size());
      std::iota(sequences.positions.begin(), sequences.positions.end(), 0);
      sequences.segment_offsets.push_back(static_cast<std::int32_t>(tokens.size()));
    };
    Network& net = network();
    const bool is_source = has_encoder(net.config.name);
    Tokens tokens = is_source ? Tokens{Batch::kDecoderStart} : prompt;
    tokens.insert(tokens.end(), generated.begin(), generated.end());
    Batch batch{.targets = tokens, .loss_weights = std::vector<float>(tokens.size())};
    lay_out(batch, tokens);
    if (is_source) lay_out(batch.source, prompt);

    const DeviceBatch sent = net.uploader.upload(batch, {});
    net.tape.begin({});
    const Encoded encoded = net.model->encode(net.tape, sent.source);
    const HostMatrix x = to_host(net.model->decode(net.tape, sent, encoded).values);
    const HostMatrix table = to_host(net.tape.weights(*net.model->output().table));
    std::vector<double> logits(net.config.vocab);
    for (int64_t token = 0; token < net.config.vocab; ++token) {
      for (int64_t i = 0; i < x.cols; ++i) logits[token] += x(x.rows - 1, i) * table(token, i);
    }
    return logits;
  }

  /// The score of every continuation of up to `length` tokens. Token 1 stops.
  std::map<Tokens, double> search_all(const Tokens& prompt, int64_t length, double penalty) {
    std::map<Tokens, double> scores;
    std::map<Tokens, double> open = {{{}, 0}};
    for (int64_t step = 1; step <= length; ++step) {
      std::map<Tokens, double> longer;
      for (const auto& [tokens, so_far] : open) {
        const std::vector<double> logits = full_pass_logits(prompt, tokens);
        double total = 0;
        for (const double logit : logits) total += std::exp(logit);
        for (std::int32_t token = 0; token < std::ssize(logits); ++token) {
          Tokens next = tokens;
          if (token != 1) next.push_back(token);
          const double log_probability = so_far + logits[token] - std::log(total);
          if (token == 1 || step == length) {
            scores[next] = log_probability / std::pow(step, penalty);
          } else {
            longer[next] = log_probability;
          }
        }
      }
      open = longer;
    }
    return scores;
  }

  static double tolerance() { return type() == DType::kFloat32 ? 2e-5 : 4e-2; }

  std::unique_ptr<Learner> learner_;
  std::mt19937 generator_{3};
};

TEST_P(DecodingTest, CachedLogitsAreThoseOfAFullPassThroughForksAndEnds) {
  const std::vector<Tokens> prompts = {{3, 4}, {2, 6, 1, 5, 3}, {5}};
  const std::vector<Tokens> parents_by_step = {{0, 1, 2}, {0, 0, 1, 2}, {1, 0, 3}, {2}, {0, 0}};
  for (const std::string& architecture : architectures().names()) {
    SCOPED_TRACE(architecture);
    build(architecture, 7, 2);
    // The prompts take two passes, and the shortest has no token in the first.
    Decoder decoder(network(), prompts, std::ssize(parents_by_step) + 1, 4);
    std::vector<std::pair<int, Tokens>> sequences = {{0, {}}, {1, {}}, {2, {}}};
    std::map<std::pair<int, Tokens>, std::vector<double>> cached;
    const auto keep_logits = [&] {
      for (int64_t s = 0; s < std::ssize(sequences); ++s) {
        cached[sequences[s]] = {decoder.logits(s).begin(), decoder.logits(s).end()};
      }
    };
    keep_logits();
    for (const Tokens& parents : parents_by_step) {
      decltype(sequences) next;
      Tokens tokens;
      for (const std::int32_t parent : parents) {
        tokens.push_back(static_cast<std::int32_t>(cached.size() + tokens.size()) % 7);
        next.emplace_back(sequences[parent]).second.push_back(tokens.back());
      }
      sequences = next;
      decoder.advance(parents, tokens);
      keep_logits();
    }
    ASSERT_EQ(cached.size(), 16);
    for (const auto& [sequence, logits] : cached) {
      EXPECT_THAT(logits,
                  ::testing::Pointwise(::testing::DoubleNear(tolerance()),
                                       full_pass_logits(prompts[sequence.first], sequence.second)));
    }
  }
}

TEST_P(DecodingTest, EnoughBeamsFindWhatExhaustiveSearchFinds) {
  const std::vector<Prompt> prompts = {{{2, 0, 2}}, {{2}}};
  for (const std::string& architecture : architectures().names()) {
    SCOPED_TRACE(architecture);
    build(architecture, 3);
    const auto found =
        generate(network(), prompts,
                 {.max_tokens = 3, .stop_tokens = {1}, .beams = 15, .length_penalty = 0.6});
    for (std::size_t p = 0; p < prompts.size(); ++p) {
      std::map<Tokens, double> scores = search_all(prompts[p].tokens, 3, 0.6);
      ASSERT_EQ(found[p].size(), scores.size());
      EXPECT_TRUE(std::ranges::is_sorted(found[p], std::greater(), &Continuation::score));
      for (const Continuation& beam : found[p]) {
        ASSERT_TRUE(scores.contains(beam.tokens));
        EXPECT_NEAR(beam.score, scores.extract(beam.tokens).mapped(), tolerance());
        EXPECT_EQ(beam.ending, beam.tokens.size() < 3 ? Ending::kStopToken : Ending::kMaxTokens);
      }
    }
  }
}

TEST_P(DecodingTest, SamplesTheSameTogetherAsAloneAndTellsEachToken) {
  build("gpt2", 7);
  const std::vector<Prompt> prompts = {{{3, 4}, 0}, {Tokens(kContext, 2), 1}, {{3, 4}, 2}};
  DecodingOptions options{.max_tokens = 6, .sampling = {.temperature = 3}, .seed = 5};
  std::vector<Tokens> told(prompts.size());
  const auto together = generate(network(), prompts, options,
                                 [&](int64_t p, std::int32_t token) { told[p].push_back(token); });
  for (std::size_t p = 0; p < prompts.size(); ++p) {
    EXPECT_EQ(together[p][0].tokens, told[p]);
    EXPECT_EQ(generate(network(), {&prompts[p], 1}, options)[0][0].tokens, told[p]);
  }
  EXPECT_EQ(told[0].size(), 6);
  EXPECT_EQ(together[0][0].ending, Ending::kMaxTokens);
  EXPECT_EQ(told[1].size(), 1);
  EXPECT_EQ(together[1][0].ending, Ending::kContext);
  EXPECT_NE(told[0], told[2]);

  options.stop_tokens = {told[0][3]};
  const Continuation stopped = generate(network(), prompts, options)[0][0];
  EXPECT_EQ(stopped.tokens, Tokens(told[0].begin(), std::ranges::find(told[0], told[0][3])));
  EXPECT_EQ(stopped.ending, Ending::kStopToken);
}

TEST_P(DecodingTest, RefusesBadPromptsAndLogitsThatAreNotFinite) {
  build("gpt2", 7);
  const auto run = [&](const Tokens& prompt, int64_t beams = 1) {
    return [=, this] { generate(network(), std::vector<Prompt>{{prompt}}, {.beams = beams}); };
  };
  EXPECT_THAT(run({}), ThrowsMessage<InputError>(HasSubstr("empty")));
  EXPECT_THAT(run({7}), ThrowsMessage<InputError>(HasSubstr("token 7")));
  EXPECT_THAT(run(Tokens(kContext + 1, 2)), ThrowsMessage<InputError>(HasSubstr("context is 12")));

  write(network().layout.groups().back().parameters().back(),
        {std::numeric_limits<float>::quiet_NaN()});
  learner_->adopt_state(0);
  EXPECT_THROW(run({1})(), NonFiniteError);
  EXPECT_THROW(run({1}, 2)(), NonFiniteError);
}

TROUPE_TEST_BOTH_TYPES(DecodingTest);

// The CPU back end has kernels of its own for a few rows times a large matrix.
TEST_P(OpTest, MultipliesAFewRowsByALargeMatrix) {
  const Matrix b = random(373, 359, type(), 3);
  const HostMatrix weights = to_host(b);
  for (const auto& [rows, has_bias] : {std::pair{1, true}, {6, false}}) {
    const MatmulArgs args{.a = random(rows, b.cols, type(), 5),
                          .b = b,
                          .out = garbage(rows, b.rows, has_bias ? type() : DType::kFloat32, 2),
                          .transpose_b = true,
                          .bias = has_bias ? random(1, b.rows) : Matrix{},
                          .generating = true};
    backend().matmul(args);
    const HostMatrix a = to_host(args.a);
    HostMatrix expected = has_bias ? to_host(args.bias) : HostMatrix(rows, b.rows);
    for (int64_t i = 0; i < rows * b.rows; ++i) {
      const double* row = &a.values[i / b.rows * b.cols];
      expected.values[i] +=
          std::inner_product(row, row + b.cols, &weights.values[i % b.rows * b.cols], 0.0);
    }
    EXPECT_TRUE(matches(args.out, expected));
  }
}

}  // namespace
}  // namespace troupe::compute::testing
