#include "training/hub/config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <limits>
#include <utility>
#include <vector>

#include "core/json.h"

namespace troupe::training::hub {
namespace {

using compute::MlpKind;
using compute::ModelConfig;
using Json = nlohmann::json;

constexpr std::int64_t kMaxConfigMib = 1;

/// The fields of a JSON object. A null counts as left out, and each fault is noted in `problems`.
struct Fields {
  const Json& json;
  std::vector<std::string>& problems;

  [[nodiscard]] bool has(const char* key) const {
    return json.contains(key) && !json.at(key).is_null();
  }

  void refuse(const char* key, std::string_view why) const {
    constexpr std::size_t kLongest = 120;
    const std::string value = json.value(key, Json()).dump(-1, ' ', /*ensure_ascii=*/true);
    problems.push_back(fmt::format("{} is {}{}: {}", key, value.substr(0, kLongest),
                                   value.size() > kLongest ? "..." : "", why));
  }

  template <class T>
  T get(const char* key, T otherwise, bool (Json::*is_right)() const, const char* kind) const {
    if (!has(key)) return otherwise;
    if ((json.at(key).*is_right)()) return json.at(key).get<T>();
    refuse(key, fmt::format("it must be {}", kind));
    return otherwise;
  }

  [[nodiscard]] double number(const char* key, double otherwise) const {
    return get(key, otherwise, &Json::is_number, "a number");
  }
  [[nodiscard]] std::int64_t size(const char* key, std::int64_t otherwise) const {
    const std::int64_t value = get(key, otherwise, &Json::is_number_integer, "a whole number");
    if (!has(key) || (value > 0 && value <= std::numeric_limits<std::int32_t>::max())) return value;
    refuse(key, "it must be from 1 to 2^31 - 1");
    return otherwise;
  }
  [[nodiscard]] bool flag(const char* key, bool otherwise) const {
    return get(key, otherwise, &Json::is_boolean, "true or false");
  }
  [[nodiscard]] std::string text(const char* key, std::string otherwise) const {
    return get(key, std::move(otherwise), &Json::is_string, "a string");
  }

  /// For an option that troupe implements in one setting only.
  void require(const char* key, const Json& value, std::string_view lack) const {
    if (has(key) && json.at(key) != value) refuse(key, fmt::format("troupe has no {}", lack));
  }
};

bool is_tanh_gelu(const std::string& name) {
  return name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast";
}

// The values for what a file leaves out are transformers'.

HubConfig read_gpt2(const Fields& in) {
  HubConfig config{{.name = "gpt2",
                    .layers = in.size("num_hidden_layers", in.size("n_layer", 12)),
                    .width = in.size("hidden_size", in.size("n_embd", 768)),
                    .heads = in.size("num_attention_heads", in.size("n_head", 12)),
                    .ffn = in.size("n_inner", 0),
                    .vocab = in.size("vocab_size", 50257),
                    .context = in.size("max_position_embeddings", in.size("n_positions", 1024)),
                    .norm_eps = in.number("layer_norm_epsilon", 1e-5)}};
  if (!is_tanh_gelu(in.text("activation_function", "gelu_new"))) {
    in.refuse("activation_function", "troupe's GPT-2 has only gelu_new, the tanh form of GELU");
  }
  in.require("scale_attn_weights", true, "unscaled attention for GPT-2");
  in.require("scale_attn_by_inverse_layer_idx", false, "scaling of attention by depth");
  in.require("add_cross_attention", false, "cross-attention for GPT-2");
  in.require("tie_word_embeddings", true, "GPT-2 with an output layer of its own");
  const std::array rates = {in.number("resid_pdrop", 0.1), in.number("embd_pdrop", 0.1),
                            in.number("attn_pdrop", 0.1)};
  config.model.dropout = rates[0];
  if (rates[1] != rates[0] || rates[2] != rates[0]) {
    config.unequal_dropout = fmt::format("resid_pdrop is {}, embd_pdrop {} and attn_pdrop {}",
                                         rates[0], rates[1], rates[2]);
  }
  return config;
}

void read_rope(const Fields& in, ModelConfig& model) {
  const char* key = in.has("rope_scaling") && !in.json.at("rope_scaling").empty()
                        ? "rope_scaling"
                        : "rope_parameters";
  const Json parameters = in.get(key, Json::object(), &Json::is_object, "an object");
  const Fields rope{parameters, in.problems};
  if (std::ranges::any_of(parameters, [](const Json& value) { return value.is_object(); })) {
    in.refuse(key, "troupe has the same rotary positions in all layers");
  }
  for (const Fields& fields : {in, rope}) {
    fields.require("partial_rotary_factor", 1, "rotation of only a part of each head");
  }
  in.require("rope_interleaved", false, "interleaved rotary positions");
  model.rope_theta = rope.number("rope_theta", in.number("rope_theta", 10000));

  const char* type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  if (type == "default") return;
  if (type != "llama3") {
    return in.problems.push_back(fmt::format(
        "{} has the type {:?}: troupe has only the rope types default and llama3", key, type));
  }
  for (const char* needed : {"factor", "low_freq_factor", "high_freq_factor"}) {
    if (!rope.has(needed)) in.problems.push_back(fmt::format("{} lacks {}", key, needed));
  }
  model.rope_factor = rope.number("factor", model.rope_factor);
  model.rope_low = rope.number("low_freq_factor", model.rope_low);
  model.rope_high = rope.number("high_freq_factor", model.rope_high);
  constexpr const char* kContext = "original_max_position_embeddings";
  model.rope_context = in.size(kContext, rope.size(kContext, model.context));
}

void refuse_sliding_windows(const Fields& in, bool is_qwen, std::int64_t layers) {
  constexpr std::string_view kWhy = "troupe has no sliding windows";
  if (in.has("layer_types")) {
    const Json& types = in.json.at("layer_types");
    if (std::ranges::any_of(types, [](const Json& type) { return type != "full_attention"; })) {
      in.refuse("layer_types", fmt::format("{}, only full_attention", kWhy));
    }
  } else if (!is_qwen) {
    if (in.has("sliding_window")) in.refuse("sliding_window", kWhy);
  } else if (in.flag("use_sliding_window", false) &&
             in.number("max_window_layers", 28) < static_cast<double>(layers)) {
    in.refuse("use_sliding_window", kWhy);
  }
}

HubConfig read_llama(const Fields& in, const std::string& type) {
  const bool is_qwen = type != "llama";
  const bool implies_kv_heads = !is_qwen || in.json.contains("num_key_value_heads");
  HubConfig config{{.name = "llama",
                    .layers = in.size("num_hidden_layers", 32),
                    .width = in.size("hidden_size", 4096),
                    .heads = in.size("num_attention_heads", 32),
                    .kv_heads = in.size("num_key_value_heads", implies_kv_heads ? 0 : 32),
                    .ffn = in.size("intermediate_size", is_qwen ? 22016 : 11008),
                    .vocab = in.size("vocab_size", is_qwen ? 151936 : 32000),
                    .context = in.size("max_position_embeddings", is_qwen ? 32768 : 2048),
                    .dropout = in.number("attention_dropout", 0),
                    .head_size = in.size("head_dim", type == "qwen3" ? 128 : 0),
                    .activation = MlpKind::kSwiglu,
                    .norm_eps = in.number("rms_norm_eps", 1e-6),
                    .tied = in.flag("tie_word_embeddings", false),
                    .qkv_bias = type == "qwen2" || (is_qwen && in.flag("attention_bias", false)),
                    .qk_norm = type == "qwen3"}};
  const std::string activation = in.text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    in.refuse("hidden_act", "troupe's Llama has only silu");
  }
  if (!is_qwen) in.require("attention_bias", false, "bias on attention's output layer");
  if (!is_qwen) in.require("mlp_bias", false, "biases in Llama's feed-forward layers");
  refuse_sliding_windows(in, is_qwen, config.model.layers);
  read_rope(in, config.model);
  return config;
}

MlpKind read_t5_activation(const Fields& in) {
  constexpr std::string_view kGated = "gated-";
  const std::string both = in.text("feed_forward_proj", "relu");
  const std::string implied = both == "gated-gelu"       ? "gelu_new"
                              : both.starts_with(kGated) ? both.substr(kGated.size())
                                                         : both;
  const bool gated = in.flag("is_gated_act", both.starts_with(kGated));
  const std::string name = in.text("dense_act_fn", implied);
  if (gated ? !is_tanh_gelu(name) : name != "relu") {
    in.refuse(name == implied ? "feed_forward_proj" : "dense_act_fn",
              "troupe's T5 has only relu and gated-gelu, with the tanh form of GELU");
  }
  return gated ? MlpKind::kGeglu : MlpKind::kRelu;
}

HubConfig read_t5(const Fields& in) {
  in.require("decoder_start_token_id", 0, "other first token for a decoder than 0");
  in.require("eos_token_id", 1, "other end token for T5 than 1");
  in.require("is_encoder_decoder", true, "T5 without both an encoder and a decoder");
  const bool scales = in.flag("scale_decoder_outputs", in.flag("tie_word_embeddings", true));
  return {{.name = "t5",
           .layers = in.size("num_layers", 6),
           .width = in.size("d_model", 512),
           .heads = in.size("num_heads", 8),
           .ffn = in.size("d_ff", 2048),
           .vocab = in.size("vocab_size", 32128),
           .context = in.size("n_positions", 512),
           .dropout = in.number("dropout_rate", 0.1),
           .decoder_layers = in.size("num_decoder_layers", 0),
           .head_size = in.size("d_kv", 64),
           .activation = read_t5_activation(in),
           .norm_eps = in.number("layer_norm_epsilon", 1e-6),
           .tied = scales,
           .relative_buckets = in.size("relative_attention_num_buckets", 32),
           .relative_distance = in.size("relative_attention_max_distance", 128),
           .scale_output = scales}};
}

bool is_language_model(const Json& architecture) {
  if (!architecture.is_string()) return false;
  const auto name = architecture.get<std::string>();
  return name.ends_with("ForCausalLM") || name.ends_with("LMHeadModel") ||
         name == "T5ForConditionalGeneration" || name == "T5Model" || name == "GPT2Model" ||
         name == "LlamaModel" || name == "Qwen2Model" || name == "Qwen3Model";
}

void refuse_variants(const Fields& in) {
  if (in.has("architectures") &&
      !std::ranges::all_of(in.json.at("architectures"), is_language_model)) {
    in.refuse("architectures", "troupe runs only language models, with their own output layer");
  }
  for (const char* key : {"quantization_config", "quantization"}) {
    if (in.has(key)) in.refuse(key, "troupe reads no quantized weights; take the original model");
  }
  if (in.has("auto_map")) in.refuse("auto_map", "troupe cannot run a model's own Python code");
  in.require("pruned_heads", Json::object(), "pruned heads");
  in.require("is_causal", true, "decoder that sees the tokens ahead");
}

}  // namespace

HubConfig read_config(FileSystem& fs, const Path& file) {
  const Json json = read_json_object(fs, file, kMaxConfigMib);
  std::vector<std::string> problems;
  const Fields in{json, problems};
  const std::string type = in.text("model_type", "");
  HubConfig config;
  if (type == "gpt2") {
    config = read_gpt2(in);
  } else if (type == "llama" || type == "qwen2" || type == "qwen3") {
    config = read_llama(in, type);
  } else if (type == "t5") {
    config = read_t5(in);
  } else {
    in.refuse("model_type", "troupe has gpt2, llama, qwen2, qwen3 and t5");
  }
  refuse_variants(in);
  if (!problems.empty()) {
    throw InputError(fmt::format("{:?} describes a model that troupe cannot run:\n  {}",
                                 file.string(), fmt::join(problems, "\n  ")));
  }
  return config;
}

}  // namespace troupe::training::hub
