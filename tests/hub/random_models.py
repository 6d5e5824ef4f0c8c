"""Small models with random weights, one for each variant that troupe imports."""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path

import tokenizers
import torch
import transformers

from tests.hub.examples import sentences

VOCAB = 333
CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
GPT2 = {"n_layer": 2, "n_embd": 24, "n_head": 3, "n_positions": 160, "bos_token_id": None}
LLAMA = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 40,
    "max_position_embeddings": 256,
    "bos_token_id": None,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
T5 = {
    "num_layers": 2,
    "d_model": 24,
    "num_heads": 3,
    "d_kv": 4,
    "d_ff": 40,
    "relative_attention_num_buckets": 12,
    "relative_attention_max_distance": 20,
    "decoder_start_token_id": 0,
}


@dataclass(frozen=True)
class Variant:
    model_type: str
    config: dict
    dtype: torch.dtype = torch.float32
    shard_size: str = "1GB"
    own_output: bool = False
    # Changes to config.json, for the form that transformers 4 wrote; None removes a field.
    edits: dict = field(default_factory=dict)


GATED_T5 = T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
VARIANTS = {
    "gpt2": Variant("gpt2", GPT2 | {"n_inner": 56, "layer_norm_epsilon": 1e-3}, torch.float16),
    "llama": Variant("llama", LLAMA | {"head_dim": 12}, torch.bfloat16, shard_size="30KB"),
    "llama3": Variant(
        "llama",
        LLAMA | {"tie_word_embeddings": True, "rope_parameters": LLAMA3_ROPE | {"rope_theta": 500}},
    ),
    "llama3-v4": Variant(
        "llama",
        LLAMA,
        edits={"rope_parameters": None, "rope_scaling": LLAMA3_ROPE, "rope_theta": 300},
    ),
    "qwen2": Variant("qwen2", LLAMA | {"tie_word_embeddings": True}),
    "qwen3": Variant("qwen3", LLAMA | {"head_dim": 16, "rms_norm_eps": 1e-2}),
    "t5": Variant("t5", T5 | {"num_decoder_layers": 3}),
    "t5-gated": Variant("t5", GATED_T5, own_output=True),
    "t5-gated-v4": Variant(
        "t5",
        GATED_T5,
        own_output=True,
        edits={"tie_word_embeddings": False, "scale_decoder_outputs": None},
    ),
    "t5-gated-tied": Variant("t5", GATED_T5),
    "t5-scaled-untied": Variant("t5", T5, own_output=True),
}


def make_tokenizer(model_type: str) -> transformers.PreTrainedTokenizerFast:
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCAB - 3,
        special_tokens=["<pad>", "</s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator([sentences(random.Random(0), 200)], trainer)
    if model_type == "t5":
        core.post_processor = tokenizers.processors.TemplateProcessing(
            single="$A </s>", special_tokens=[("</s>", 1)]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        eos_token="</s>",
        pad_token="<pad>",
        chat_template=None if model_type == "t5" else CHATML,
    )


def make_model(variant: Variant, folder: Path) -> None:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        variant.model_type,
        vocab_size=VOCAB,
        eos_token_id=1,
        **json.loads(json.dumps(variant.config)),
    )
    is_t5 = variant.model_type == "t5"
    kind = transformers.AutoModelForSeq2SeqLM if is_t5 else transformers.AutoModelForCausalLM
    model = kind.from_config(config)
    if variant.own_output:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    # Large enough, biases and gains included, that a misplaced tensor or option shows in the loss.
    for name, parameter in model.named_parameters():
        is_gain = parameter.dim() == 1 and name.endswith("weight")
        # T5 does not scale its attention. With larger matrices, ten steps turn a rounding error
        # into another model, in PyTorch too.
        is_t5_matrix = is_t5 and parameter.dim() == 2 and ".block." in name
        torch.nn.init.normal_(parameter, mean=float(is_gain), std=0.08 if is_t5_matrix else 0.25)
    model.to(variant.dtype).save_pretrained(folder, max_shard_size=variant.shard_size)
    make_tokenizer(variant.model_type).save_pretrained(folder)

    written = json.loads((folder / "config.json").read_text()) | variant.edits
    kept = {k: v for k, v in written.items() if k not in variant.edits or v is not None}
    (folder / "config.json").write_text(json.dumps(kept))
