#include "training/hub/export_files.h"

#include <algorithm>
#include <array>

#include "core/json.h"
#include "data/problems/encoders.h"
#include "data/text/chat_format.h"
#include "data/text/tokenizer_rules.h"
#include "training/hub/config.h"

namespace troupe::training::hub {
namespace {

using compute::ModelConfig;
using Files = std::map<std::string, std::string>;
using Json = nlohmann::json;

constexpr const char* kGenerationFile = "generation_config.json";
constexpr const char* kTokenizerFile = "tokenizer.json";
constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";

std::string text_of(const Json& json) { return json.dump(2) + "\n"; }

Json json_in(const Files& files, const char* name) {
  return files.contains(name) ? parse_json_object(files.at(name), name) : Json::object();
}

Json gpt2_config(const ModelConfig& c) {
  return {{"model_type", "gpt2"},
          {"architectures", {"GPT2LMHeadModel"}},
          {"n_layer", c.layers},
          {"n_embd", c.width},
          {"n_head", c.heads},
          {"n_inner", c.ffn},
          {"n_positions", c.context},
          {"activation_function", "gelu_new"},
          {"layer_norm_epsilon", c.norm_eps},
          {"resid_pdrop", c.dropout},
          {"embd_pdrop", c.dropout},
          {"attn_pdrop", c.dropout},
          {"tie_word_embeddings", true}};
}

Json llama_config(const ModelConfig& c) {
  const auto [type, name] = c.qk_norm    ? std::pair("qwen3", "Qwen3ForCausalLM")
                            : c.qkv_bias ? std::pair("qwen2", "Qwen2ForCausalLM")
                                         : std::pair("llama", "LlamaForCausalLM");
  if (!c.qk_norm && !c.qkv_bias && c.width % c.heads != 0) {
    throw InputError("transformers has no Llama whose width is not a multiple of its heads");
  }
  Json config = {{"model_type", type},
                 {"architectures", {name}},
                 {"num_hidden_layers", c.layers},
                 {"hidden_size", c.width},
                 {"num_attention_heads", c.heads},
                 {"num_key_value_heads", c.kv_heads},
                 {"head_dim", c.head_width()},
                 {"intermediate_size", c.ffn},
                 {"max_position_embeddings", c.context},
                 {"hidden_act", "silu"},
                 {"rms_norm_eps", c.norm_eps},
                 {"attention_dropout", c.dropout},
                 {"rope_theta", c.rope_theta},
                 {"tie_word_embeddings", c.tied}};
  if (c.qk_norm) config["attention_bias"] = c.qkv_bias;
  if (c.rope_factor != 1) {
    config["rope_scaling"] = {{"rope_type", "llama3"},
                              {"factor", c.rope_factor},
                              {"low_freq_factor", c.rope_low},
                              {"high_freq_factor", c.rope_high},
                              {"original_max_position_embeddings", c.rope_context}};
  }
  return config;
}

Json t5_config(const ModelConfig& c) {
  return {{"model_type", "t5"},
          {"architectures", {"T5ForConditionalGeneration"}},
          {"is_encoder_decoder", true},
          {"num_layers", c.layers},
          {"num_decoder_layers", c.decoder_depth()},
          {"d_model", c.width},
          {"num_heads", c.heads},
          {"d_kv", c.head_width()},
          {"d_ff", c.ffn},
          {"n_positions", c.context},
          {"feed_forward_proj", c.activation == compute::MlpKind::kGeglu ? "gated-gelu" : "relu"},
          {"layer_norm_epsilon", c.norm_eps},
          {"dropout_rate", c.dropout},
          {"relative_attention_num_buckets", c.relative_buckets},
          {"relative_attention_max_distance", c.relative_distance},
          // It also turns the scaling on.
          {"tie_word_embeddings", c.tied && c.scale_output}};
}

/// A byte-level BPE with no merges, in which each byte's id is its value.
Json bytes_tokenizer() {
  Json vocab;
  for (int byte = 0; byte < 256; ++byte) {
    const std::uint32_t character = data::byte_alphabet().at(byte);
    vocab[Json::parse(fmt::format(R"("\u{:04x}")", character)).get<std::string>()] = byte;
  }
  const Json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", false},
                           {"trim_offsets", false},
                           {"use_regex", false}};
  return {{"version", "1.0"},
          {"added_tokens", Json::array()},
          {"pre_tokenizer", byte_level},
          {"decoder", byte_level},
          {"model", {{"type", "BPE"}, {"vocab", vocab}, {"merges", Json::array()}}}};
}

/// Without a class of its own, transformers would pick one by the model's type, and that class
/// would put its rules in place of tokenizer.json's.
Json plain_tokenizer_config(const ModelConfig& model) {
  return {{"tokenizer_class", "PreTrainedTokenizerFast"},
          {"model_max_length", model.context},
          {"clean_up_tokenization_spaces", false},
          {"model_input_names", Json::array({"input_ids", "attention_mask"})}};
}

void name_tokenizer_class(const data::Tokenizer& tokenizer, const ModelConfig& model,
                          Files& files) {
  const Json own = json_in(files, kTokenizerConfigFile);
  if (own.contains("tokenizer_class") || !files.contains(kTokenizerFile)) return;
  Json config = plain_tokenizer_config(model);
  config.update(own);
  const Json generation = json_in(files, kGenerationFile);
  for (const std::string role : {"bos_token", "eos_token", "pad_token"}) {
    const Json id = role == "eos_token" && tokenizer.end_of_text()
                        ? Json(*tokenizer.end_of_text())
                        : generation.value(role + "_id", Json());
    if (!id.is_number_integer() || id < 0) continue;
    const std::string text = tokenizer.decode(data::TokenIds{id.get<std::int32_t>()}, true);
    if (tokenizer.added_token(text)) config.emplace(role, text);
  }
  files[kTokenizerConfigFile] = text_of(config);
}

/// A model with an encoder keeps the ids 0 and 1 for padding and the end. Where the tokenizer does
/// not, its ids were moved up in training.
bool ids_were_moved(const data::Tokenizer& tokenizer, const ModelConfig& model) {
  return model.name == "t5" && data::text_encoder(tokenizer)->vocab() != tokenizer.vocab();
}

/// The tokenizer that gives those ids.
Files with_reserved_ids(const Files& files, const ModelConfig& model) {
  const std::array<std::string, 2> reserved = {"<reserved_pad>", "<reserved_end>"};
  Json json = json_in(files, kTokenizerFile);
  Json& vocab = json["model"]["vocab"];
  if (!vocab.is_object()) {
    throw InputError(
        "the model's ids are its tokenizer's plus 2, which can be exported only for a BPE in a "
        "tokenizer.json");
  }
  const auto move_up = [&](Json& id) { id = id.get<std::size_t>() + reserved.size(); };
  for (Json& id : vocab) move_up(id);
  Json added = Json::array();
  for (const std::string& text : reserved) {
    vocab[text] = added.size();
    Json token = {{"id", added.size()}, {"content", text}, {"special", true}};
    for (const char* key : {"single_word", "lstrip", "rstrip", "normalized"}) token[key] = false;
    added.push_back(token);
  }
  for (Json& token : json["added_tokens"]) {
    move_up(token["id"]);
    added.push_back(token);
  }
  json["added_tokens"] = added;
  json["padding"] = nullptr;
  json["post_processor"] = Json::parse(R"({"type": "TemplateProcessing",
      "single": [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "end", "type_id": 0}}],
      "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "end", "type_id": 0}},
               {"Sequence": {"id": "B", "type_id": 0}}, {"SpecialToken": {"id": "end", "type_id": 0}}],
      "special_tokens": {"end": {"id": "end", "ids": [1], "tokens": ["<reserved_end>"]}}})");
  Json config = plain_tokenizer_config(model);
  config.update({{"pad_token", reserved[0]}, {"eos_token", reserved[1]}});
  return {{kTokenizerFile, text_of(json)}, {kTokenizerConfigFile, text_of(config)}};
}

/// A base model that has learned chats ends its answers with a token that it did not stop at.
data::TokenIds stop_tokens(const data::Tokenizer& tokenizer) {
  data::TokenIds stops = tokenizer.stop_tokens();
  try {
    const std::int32_t end = data::ChatFormat(tokenizer).end_of_turn();
    if (std::ranges::count(stops, end) == 0) stops.push_back(end);
  } catch (const InputError&) {
    return stops;  // With no template that troupe knows, it has learned none here.
  }
  return stops;
}

/// With a generation_config.json, if there are tokens to stop at.
Files tokenizer_files(const data::Tokenizer& tokenizer, const ModelConfig& model) {
  Files files;
  for (const auto& [name, contents] : tokenizer.files()) files[name] = contents;
  if (tokenizer.is_bytes()) files[kTokenizerFile] = text_of(bytes_tokenizer());
  if (ids_were_moved(tokenizer, model)) return with_reserved_ids(files, model);
  name_tokenizer_class(tokenizer, model, files);
  if (const data::TokenIds stops = stop_tokens(tokenizer); !stops.empty()) {
    Json generation = json_in(files, kGenerationFile);
    generation["eos_token_id"] = stops.size() == 1 ? Json(stops.front()) : Json(stops);
    files[kGenerationFile] = text_of(generation);
  }
  return files;
}

}  // namespace

Files export_files(const ModelConfig& model, DType dtype,
                   const std::optional<data::Tokenizer>& tokenizer) {
  if (model.name != "gpt2" && model.name != "llama" && model.name != "t5") {
    throw InputError(fmt::format(
        "transformers has no model like {}; only gpt2, llama and t5 can be exported", model.name));
  }
  Json config = model.name == "gpt2"    ? gpt2_config(model)
                : model.name == "llama" ? llama_config(model)
                                        : t5_config(model);
  config["vocab_size"] = model.vocab;
  config["dtype"] = config["torch_dtype"] = std::string(name_of(dtype));

  Files files = tokenizer ? tokenizer_files(*tokenizer, model) : Files();
  Json generation = json_in(files, kGenerationFile);
  if (model.name == "t5") {
    config["decoder_start_token_id"] = generation["decoder_start_token_id"] = 0;
    generation.emplace("pad_token_id", 0);
    generation.emplace("eos_token_id", 1);
  }
  // A null keeps transformers from assuming the ids of the architecture's first tokenizer.
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    config[key] = generation.value(key, Json());
  }
  files[kGenerationFile] = text_of(generation);
  files[std::string(kConfigFile)] = text_of(config);
  return files;
}

}  // namespace troupe::training::hub
