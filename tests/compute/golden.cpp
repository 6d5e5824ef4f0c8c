#include "tests/compute/golden.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "tests/compute/golden_json.h"

namespace troupe::compute::testing {
namespace {

Golden parse() {
  const auto json = nlohmann::json::parse(kGoldenJson);
  const auto& model = json["model"];
  const auto& optimizer = json["optimizer"];
  Golden result{.options = {.model = {.name = "gpt2",
                                      .layers = model["layers"],
                                      .width = model["width"],
                                      .heads = model["heads"],
                                      .ffn = model["ffn"],
                                      .vocab = model["vocab"],
                                      .context = model["context"]},
                            .optimizer = {optimizer["beta1"], optimizer["beta2"], optimizer["eps"],
                                          optimizer["weight_decay"], optimizer["clip"]}},
                .learning_rate = optimizer["lr"],
                .weights = json["weights"].get<Tensors>(),
                .trace = {json["losses"].get<std::vector<double>>(),
                          json["gradient_norms"].get<std::vector<double>>(),
                          json["gradients"].get<Tensors>(), json["final_weights"].get<Tensors>()}};
  for (const auto& batch : json["batches"]) {
    batch["tokens"].get_to(result.tokens.emplace_back());
    batch["targets"].get_to(result.targets.emplace_back());
  }
  return result;
}

ModelConfig parse_model(const nlohmann::json& json) {
  const std::map<std::string, MlpKind> activations = {{"gelu", MlpKind::kGelu},
                                                      {"relu", MlpKind::kRelu},
                                                      {"swiglu", MlpKind::kSwiglu},
                                                      {"geglu", MlpKind::kGeglu}};
  ModelConfig model{.context = 32, .activation = activations.at(json.value("activation", "gelu"))};
  const auto read = [&](const char* key, auto& field) { field = json.value(key, field); };
  read("name", model.name);
  read("layers", model.layers);
  read("width", model.width);
  read("heads", model.heads);
  read("kv_heads", model.kv_heads);
  read("ffn", model.ffn);
  read("vocab", model.vocab);
  read("label_smoothing", model.label_smoothing);
  read("decoder_layers", model.decoder_layers);
  read("head_size", model.head_size);
  read("norm_eps", model.norm_eps);
  read("tied", model.tied);
  read("qkv_bias", model.qkv_bias);
  read("qk_norm", model.qk_norm);
  read("rope_theta", model.rope_theta);
  read("rope_factor", model.rope_factor);
  read("rope_context", model.rope_context);
  read("relative_buckets", model.relative_buckets);
  read("relative_distance", model.relative_distance);
  read("scale_output", model.scale_output);
  return model;
}

struct Families {
  Families() {
    const auto json = nlohmann::json::parse(kModelsJson);
    json["sources"].get_to(sources);
    json["targets"].get_to(targets);
    for (const auto& [name, entry] : json["cases"].items()) {
      all.push_back({name, parse_model(entry["model"]), entry["weights"].get<Tensors>(),
                     entry["loss"], entry["gradients"].get<Tensors>()});
      for (auto& [parameter, hundredths] : all.back().weights) {
        for (float& value : hundredths) value /= 100;
      }
    }
  }

  std::vector<std::vector<std::int32_t>> sources;
  std::vector<std::vector<std::int32_t>> targets;
  std::vector<Family> all;
};

const Families& parsed_families() {
  static const Families parsed;
  return parsed;
}

template <class Sequences>
void append_segment(Sequences& to, const std::vector<std::int32_t>& tokens) {
  for (std::int32_t t = 0; t < std::ssize(tokens); ++t) {
    to.tokens.push_back(tokens[t]);
    to.positions.push_back(t);
  }
  to.segment_offsets.push_back(static_cast<std::int32_t>(to.token_count()));
}

std::string name_of(const StatePiece& piece) {
  return piece.parameter->name + (piece.slot.empty() ? "" : "#" + piece.slot);
}

std::span<float> place_of(const StatePiece& piece, Tensors& values) {
  std::vector<float>& whole = values[name_of(piece)];
  whole.resize(element_count(piece.parameter->shape));
  return std::span(whole).subspan(piece.rows.begin * piece.parameter->row_size(),
                                  piece.bytes() / sizeof(float));
}

}  // namespace

const Golden& golden() {
  static const Golden parsed = parse();
  return parsed;
}

const std::vector<Family>& families() { return parsed_families().all; }

Batch family_batch(const ModelConfig& model, Range examples, int padding) {
  Batch batch;
  for (std::int64_t e = 0; e < examples.end; ++e) {
    const std::vector<std::int32_t>& source = parsed_families().sources[e];
    std::vector<std::int32_t> ids = parsed_families().targets[e];
    ids.resize(ids.size() + padding);
    if (e < examples.begin) {
      batch.first_token += std::ssize(ids);
      batch.source.first_token += std::ssize(source);
      continue;
    }
    for (const std::int32_t id : ids) {
      batch.targets.push_back(id);
      batch.loss_weights.push_back(id != 0 ? 1 : 0);
    }
    ids.insert(ids.begin(), Batch::kDecoderStart);
    ids.pop_back();
    append_segment(batch, ids);
    if (has_encoder(model.name)) append_segment(batch.source, source);
  }
  return batch;
}

Batch golden_batch(std::int64_t step, Range sequences) {
  Batch batch{.first_token = sequences.begin * golden().options.model.context};
  for (std::int64_t s = sequences.begin; s < sequences.end; ++s) {
    for (int t = 0; t < golden().options.model.context; ++t) {
      batch.tokens.push_back(golden().tokens[step - 1][s][t]);
      batch.targets.push_back(golden().targets[step - 1][s][t]);
      batch.positions.push_back(t);
      batch.loss_weights.push_back(1);
    }
    batch.segment_offsets.push_back(static_cast<std::int32_t>(batch.token_count()));
  }
  return batch;
}

void write_state(Backend& backend, Learner& learner, const Tensors& values, std::int64_t updates) {
  Tensors all = values;
  for (const StatePiece& piece : learner.state())
    backend.upload(piece.values, std::as_bytes(place_of(piece, all)));
  learner.adopt_state(updates);
}

void read_pieces(Backend& backend, std::span<const StatePiece> pieces, Tensors& values) {
  for (const StatePiece& piece : pieces)
    backend.download(std::as_writable_bytes(place_of(piece, values)), piece.values);
}

Tensors mean_gradients(Backend& backend, const Learner& learner, const StepResult& step) {
  Tensors gradients;
  read_pieces(backend, learner.gradients(), gradients);
  for (auto& [name, values] : gradients) {
    for (float& value : values) value /= static_cast<float>(step.weight);
  }
  return gradients;
}

Trace train(Backend& backend, Learner& learner, Range steps, std::int64_t micro_batch_size) {
  const Collectives& ranks = backend.collectives();
  const std::int64_t sequences = std::ssize(golden().tokens.front());
  const Range mine = even_part(sequences, ranks.size(), ranks.rank());
  const std::int64_t micro_batches = ceil_div(ceil_div(sequences, ranks.size()), micro_batch_size);
  Trace trace;
  for (std::int64_t step = steps.begin; step < steps.end; ++step) {
    for (std::int64_t m = 0; m < micro_batches; ++m) {
      const std::int64_t first = mine.begin + m * micro_batch_size;
      learner.accumulate(golden_batch(step, {first, std::min(first + micro_batch_size, mine.end)}),
                         {step, m == 0, m == micro_batches - 1});
    }
    learner.update(golden().learning_rate);
    const StepResult result = learner.finish_step();
    trace.losses.push_back(result.loss);
    trace.gradient_norms.push_back(result.gradient_norm);
    if (step == steps.begin) trace.gradients = mean_gradients(backend, learner, result);
  }
  read_pieces(backend, learner.state(), trace.final_state);
  return trace;
}

::testing::AssertionResult agree(const Tensors& got, const Tensors& expected, double tolerance) {
  if (expected.empty()) return ::testing::AssertionFailure() << "there is nothing to compare";
  for (const auto& [name, wanted] : expected) {
    const std::vector<float>& values = got.at(name);
    double error = 0;
    double norm = 0;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      error += std::pow(values.at(i) - wanted[i], 2);
      norm += std::pow(wanted[i], 2);
    }
    if (!(std::sqrt(error) <= tolerance * std::sqrt(norm))) {
      return ::testing::AssertionFailure() << name << " is off by " << std::sqrt(error / norm);
    }
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult agree(const Trace& got, const Trace& expected, double tolerance) {
  for (std::size_t i = 0; i < expected.losses.size(); ++i) {
    for (const auto series : {&Trace::losses, &Trace::gradient_norms}) {
      const double wanted = (expected.*series)[i];
      if (std::abs((got.*series).at(i) - wanted) <= tolerance * wanted) continue;
      return ::testing::AssertionFailure()
             << "step " << i + 1 << " gave " << (got.*series)[i] << ", not " << wanted;
    }
  }
  auto gradients = agree(got.gradients, expected.gradients, tolerance);
  return gradients ? agree(got.final_state, expected.final_state, tolerance)
                   : gradients << " in the gradient";
}

}  // namespace troupe::compute::testing
