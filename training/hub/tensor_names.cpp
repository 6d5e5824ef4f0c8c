#include "training/hub/tensor_names.h"

#include <fmt/core.h>

#include <utility>

namespace troupe::training::hub {
namespace {

using compute::ModelConfig;

/// One of transformers' modules, and the rows that it adds to a parameter.
struct Part {
  std::string module;
  std::int64_t rows = 0;
};

/// Adds links below a prefix on either side.
struct Scope {
  std::vector<TensorLink>& links;
  std::string theirs;
  std::string ours;

  [[nodiscard]] Scope in(const std::string& their_part, const std::string& our_part) const {
    return {links, theirs + their_part, ours + our_part};
  }

  void table(const std::string& parameter, const Part& part, std::int64_t columns) const {
    links.push_back({theirs + part.module + ".weight", ours + parameter, {0, part.rows}, columns});
  }

  void stack(const std::string& layer, const std::string& kind, const std::vector<Part>& parts,
             std::int64_t columns) const {
    std::int64_t end = 0;
    for (const Part& part : parts) {
      const std::int64_t begin = std::exchange(end, end + part.rows);
      links.push_back({fmt::format("{}{}.{}", theirs, part.module, kind),
                       fmt::format("{}{}/{}", ours, layer, kind),
                       {begin, end},
                       columns});
    }
  }

  void weight(const std::string& layer, const std::vector<Part>& parts,
              std::int64_t columns = 0) const {
    stack(layer, "weight", parts, columns);
  }
  void bias(const std::string& layer, const std::vector<Part>& parts) const {
    stack(layer, "bias", parts, 0);
  }
};

void link_gpt2(const Scope& root, const ModelConfig& c) {
  const auto layer = [](const Scope& scope, const std::string& name, const Part& part,
                        std::int64_t inputs = 0) {
    scope.weight(name, {part}, inputs);
    scope.links.back().transposed = inputs > 0;
    scope.bias(name, {part});
  };
  const Scope model = root.in("transformer.", "");
  model.table(std::string(kEmbeddingParameter), {"wte", c.vocab}, c.width);
  model.table("embedding/positions", {"wpe", c.context}, c.width);
  for (std::int64_t i = 0; i < c.layers; ++i) {
    const Scope block = model.in(fmt::format("h.{}.", i), fmt::format("blocks/{}/", i));
    layer(block, "attention_norm", {"ln_1", c.width});
    layer(block, "qkv", {"attn.c_attn", 3 * c.width}, c.width);
    layer(block, "attention_out", {"attn.c_proj", c.width}, c.width);
    layer(block, "mlp_norm", {"ln_2", c.width});
    layer(block, "mlp_in", {"mlp.c_fc", c.ffn}, c.width);
    layer(block, "mlp_out", {"mlp.c_proj", c.width}, c.ffn);
  }
  layer(model, "final_norm", {"ln_f", c.width});
}

void link_llama(const Scope& root, const ModelConfig& c) {
  const std::int64_t queries = c.heads * c.head_width();
  const std::int64_t keys = c.kv_heads * c.head_width();
  const std::vector<Part> qkv = {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}};
  const Scope model = root.in("model.", "");
  model.table(std::string(kEmbeddingParameter), {"embed_tokens", c.vocab}, c.width);
  for (std::int64_t i = 0; i < c.layers; ++i) {
    const Scope block = model.in(fmt::format("layers.{}.", i), fmt::format("blocks/{}/", i));
    const Scope attention = block.in("self_attn.", "");
    block.weight("attention_norm", {{"input_layernorm", c.width}});
    attention.weight("qkv", qkv, c.width);
    if (c.qkv_bias) attention.bias("qkv", qkv);
    if (c.qk_norm) {
      attention.weight("query_norm", {{"q_norm", c.head_width()}});
      attention.weight("key_norm", {{"k_norm", c.head_width()}});
    }
    attention.weight("attention_out", {{"o_proj", c.width}}, queries);
    block.weight("mlp_norm", {{"post_attention_layernorm", c.width}});
    block.weight("mlp_in", {{"mlp.gate_proj", c.ffn}, {"mlp.up_proj", c.ffn}}, c.width);
    block.weight("mlp_out", {{"mlp.down_proj", c.width}}, c.ffn);
  }
  model.weight("final_norm", {{"norm", c.width}});
}

void link_t5_stack(const Scope& stack, const ModelConfig& c, bool is_decoder) {
  const std::int64_t inner = c.heads * c.head_width();
  stack.weight("relative_bias",
               {{"block.0.layer.0.SelfAttention.relative_attention_bias", c.relative_buckets}},
               c.heads);
  for (std::int64_t i = 0; i < (is_decoder ? c.decoder_depth() : c.layers); ++i) {
    const Scope block = stack.in(fmt::format("block.{}.layer.", i), fmt::format("blocks/{}/", i));
    const Scope self = block.in("0.SelfAttention.", "");
    block.weight("attention_norm", {{"0.layer_norm", c.width}});
    self.weight("qkv", {{"q", inner}, {"k", inner}, {"v", inner}}, c.width);
    self.weight("attention_out", {{"o", c.width}}, inner);
    if (is_decoder) {
      const Scope cross = block.in("1.EncDecAttention.", "cross_");
      block.weight("cross_norm", {{"1.layer_norm", c.width}});
      cross.weight("query", {{"q", inner}}, c.width);
      cross.weight("kv", {{"k", inner}, {"v", inner}}, c.width);
      cross.weight("out", {{"o", c.width}}, inner);
    }
    const Scope mlp = block.in(is_decoder ? "2." : "1.", "mlp_");
    const Scope dense = mlp.in("DenseReluDense.", "");
    mlp.weight("norm", {{"layer_norm", c.width}});
    if (c.activation == compute::MlpKind::kGeglu) {
      dense.weight("in", {{"wi_0", c.ffn}, {"wi_1", c.ffn}}, c.width);
    } else {
      dense.weight("in", {{"wi", c.ffn}}, c.width);
    }
    dense.weight("out", {{"wo", c.width}}, c.ffn);
  }
  stack.weight("final_norm", {{"final_layer_norm", c.width}});
}

void link_t5(const Scope& root, const ModelConfig& c) {
  root.table(std::string(kEmbeddingParameter), {"shared", c.vocab}, c.width);
  link_t5_stack(root.in("encoder.", "encoder/"), c, /*is_decoder=*/false);
  link_t5_stack(root.in("decoder.", "decoder/"), c, /*is_decoder=*/true);
}

}  // namespace

std::vector<TensorLink> tensor_links(const ModelConfig& config) {
  std::vector<TensorLink> links;
  const Scope root{links};
  if (config.name == "gpt2") {
    link_gpt2(root, config);
  } else if (config.name == "llama") {
    link_llama(root, config);
  } else {
    link_t5(root, config);
  }
  if (!config.tied) root.weight("output", {{"lm_head", config.vocab}}, config.width);
  return links;
}

std::string_view bare_name(std::string_view tensor) {
  for (const std::string_view prefix : {"transformer.", "model."}) {
    if (tensor.starts_with(prefix)) return tensor.substr(prefix.size());
  }
  return tensor;
}

bool repeats_embeddings(std::string_view tensor) {
  return tensor == kOutputTensor || tensor == "encoder.embed_tokens.weight" ||
         tensor == "decoder.embed_tokens.weight";
}

bool is_leftover(std::string_view tensor) {
  return tensor.ends_with(".attn.bias") || tensor.ends_with(".attn.masked_bias") ||
         tensor.ends_with("rotary_emb.inv_freq") ||
         tensor == "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight";
}

}  // namespace troupe::training::hub
