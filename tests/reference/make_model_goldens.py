"""Writes tests/compute/golden/models.json: each family's loss and gradients on uneven examples.

Run `python -m tests.reference.make_model_goldens` from the root. Llama and T5 are those of
transformers. The values are computed in float64; weights are stored in hundredths.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from tests.reference import seq2seq
from tests.reference.make_golden import flat

VOCAB = 19
SOURCE_LENGTHS = (9, 1, 17, 4)
TARGET_LENGTHS = (5, 14, 1, 7)
OUTPUT = Path(__file__).parents[1] / "compute/golden/models.json"


@dataclass
class Case:
    settings: dict[str, Any]
    # The matrices that each of troupe's parameters stacks.
    parameters: dict[str, list[nn.Parameter]]
    # Of padded sources and targets.
    loss: Callable[[Tensor, Tensor], Tensor]


def gather(model: nn.Module, names: dict[str, list[str]]) -> dict[str, list[nn.Parameter]]:
    """Looks up the weight and the bias of each layer, where the model has them."""
    have = dict(model.named_parameters())
    found = {
        f"{ours}/{leaf}": [have[f"{layer}.{leaf}"] for layer in layers]
        for ours, layers in names.items()
        for leaf in ("weight", "bias")
        if f"{layers[0]}.{leaf}" in have
    }
    found["embedding/tokens"] = found.pop("embedding/weight")
    if sum(map(len, found.values())) != len(have):
        raise SystemExit("a parameter has no name in troupe")
    return found


def mean_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return seq2seq.smoothed_loss(logits, targets, 0)


def llama(family: str, settings: dict[str, Any], **options: Any) -> Case:
    sizes = {"layers": 2, "width": 12, "heads": 4, "kv_heads": 2, "head_size": 6, "ffn": 13}
    config = transformers.AutoConfig.for_model(
        family,
        num_hidden_layers=sizes["layers"],
        hidden_size=sizes["width"],
        num_attention_heads=sizes["heads"],
        num_key_value_heads=sizes["kv_heads"],
        head_dim=sizes["head_size"],
        intermediate_size=sizes["ffn"],
        vocab_size=VOCAB,
        rms_norm_eps=1e-5,
        tie_word_embeddings=settings["tied"],
        **options,
    )
    model = transformers.AutoModelForCausalLM.from_config(config).double().eval()
    names = {
        "embedding": ["model.embed_tokens"],
        "final_norm": ["model.norm"],
        "output": ["lm_head"],
    }
    layers = {
        "attention_norm": ["input_layernorm"],
        "qkv": [f"self_attn.{part}_proj" for part in "qkv"],
        "query_norm": ["self_attn.q_norm"],
        "key_norm": ["self_attn.k_norm"],
        "attention_out": ["self_attn.o_proj"],
        "mlp_norm": ["post_attention_layernorm"],
        "mlp_in": ["mlp.gate_proj", "mlp.up_proj"],
        "mlp_out": ["mlp.down_proj"],
    }
    for i in range(sizes["layers"]):
        names |= {
            f"blocks/{i}/{k}": [f"model.layers.{i}.{x}" for x in v] for k, v in layers.items()
        }
    return Case(
        {"name": "llama", "activation": "swiglu", **sizes, **settings},
        gather(model, names),
        lambda _, targets: mean_loss(model(seq2seq.shifted(targets)).logits, targets),
    )


def t5(gated: bool) -> Case:
    depths = {"encoder": 2, "decoder": 1 if gated else 2}
    config = transformers.T5Config(
        num_layers=depths["encoder"],
        num_decoder_layers=depths["decoder"],
        d_model=10,
        num_heads=3,
        d_kv=5,
        d_ff=13,
        vocab_size=VOCAB,
        relative_attention_num_buckets=8,
        relative_attention_max_distance=11,
        feed_forward_proj="gated-gelu" if gated else "relu",
        tie_word_embeddings=not gated,
    )
    model = transformers.T5ForConditionalGeneration(config).double().eval()
    if gated:
        model.lm_head.weight = nn.Parameter(model.lm_head.weight.clone())
    names = {"embedding": ["shared"], "output": ["lm_head"]}
    for side, depth in depths.items():
        mlp = "2" if side == "decoder" else "1"
        layers = {
            "attention_norm": ["0.layer_norm"],
            "qkv": [f"0.SelfAttention.{part}" for part in "qkv"],
            "attention_out": ["0.SelfAttention.o"],
            "cross_query": ["1.EncDecAttention.q"],
            "cross_kv": ["1.EncDecAttention.k", "1.EncDecAttention.v"],
            "cross_out": ["1.EncDecAttention.o"],
            "mlp_norm": [f"{mlp}.layer_norm"],
            "mlp_in": [
                f"{mlp}.DenseReluDense.{x}" for x in (["wi_0", "wi_1"] if gated else ["wi"])
            ],
            "mlp_out": [f"{mlp}.DenseReluDense.wo"],
        } | ({"cross_norm": ["1.layer_norm"]} if side == "decoder" else {})
        names[f"{side}/final_norm"] = [f"{side}.final_layer_norm"]
        names[f"{side}/relative_bias"] = [
            f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias"
        ]
        for i in range(depth):
            names |= {
                f"{side}/blocks/{i}/{ours}": [f"{side}.block.{i}.layer.{x}" for x in theirs]
                for ours, theirs in layers.items()
            }

    def loss(sources: Tensor, targets: Tensor) -> Tensor:
        outputs = model(sources, sources != 0, decoder_input_ids=seq2seq.shifted(targets))
        return mean_loss(outputs.logits, targets)

    settings = {"name": "t5", "layers": depths["encoder"], "decoder_layers": depths["decoder"]}
    settings |= {"width": 10, "heads": 3, "head_size": 5, "ffn": 13, "norm_eps": 1e-6}
    settings |= {"relative_buckets": 8, "relative_distance": 11, "tied": not gated}
    settings |= {"activation": "geglu" if gated else "relu", "scale_output": not gated}
    return Case(settings, gather(model, names), loss)


def own(model: seq2seq.Transformer | seq2seq.LstmSeq2Seq, settings: dict[str, Any]) -> Case:
    model.double()
    parameters = {name: [parameter] for name, parameter in model.by_troupe_name().items()}
    return Case({"label_smoothing": model.smoothing, **settings}, parameters, model)


def transformer(width: int, heads: int, layers: int) -> Case:
    sizes = {"layers": layers, "width": width, "heads": heads, "ffn": 13}
    return own(
        seq2seq.Transformer(seq2seq.Sizes(layers, width, VOCAB, heads, ffn=13)),
        {"name": "transformer", "activation": "relu", "norm_eps": 1e-6, **sizes},
    )


def cases() -> dict[str, Case]:
    stretch = {"factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    rope = {"rope_type": "llama3", "rope_theta": 100.0, "original_max_position_embeddings": 64}
    return {
        "Llama3": llama(
            "llama",
            {"tied": False, "rope_theta": 100, "rope_factor": 4, "rope_context": 64},
            rope_parameters=rope | stretch,
        ),
        "Qwen2": llama("qwen2", {"tied": True, "qkv_bias": True}),
        "Qwen3": llama("qwen3", {"tied": True, "qk_norm": True}),
        "T5": t5(gated=False),
        "GatedT5": t5(gated=True),
        "Transformer": transformer(width=10, heads=2, layers=2),
        "OddTransformer": transformer(width=9, heads=3, layers=1),
        "Lstm": own(
            seq2seq.LstmSeq2Seq(seq2seq.Sizes(layers=2, width=7, vocab=VOCAB)),
            {"name": "lstm_seq2seq", "layers": 2, "width": 7, "heads": 1, "tied": False},
        ),
    }


def results(case: Case, sources: Tensor, targets: Tensor) -> dict[str, Any]:
    with torch.no_grad():
        for name, parts in case.parameters.items():
            for part in parts:
                part.normal_(mean=1.0 if name.endswith("norm/weight") else 0.0, std=0.3)
                part.round_(decimals=2)
    loss = case.loss(sources, targets)
    loss.backward()
    return {
        "model": case.settings | {"vocab": VOCAB},
        "loss": loss.item(),
        "weights": {
            name: (torch.cat(list(parts)) * 100).round().int().flatten().tolist()
            for name, parts in case.parameters.items()
        },
        "gradients": {
            name: [value for part in parts for value in flat(part.grad)]
            for name, parts in case.parameters.items()
        },
    }


def main() -> None:
    torch.manual_seed(2)
    sources = [torch.randint(1, VOCAB, (length,)) for length in SOURCE_LENGTHS]
    targets = [torch.randint(1, VOCAB, (length,)) for length in TARGET_LENGTHS]
    # Padding inside an example, as Tensor2Tensor's raw generators make.
    targets[1][6] = 0
    padded = pad_sequence(sources, batch_first=True), pad_sequence(targets, batch_first=True)
    golden = {
        "sources": [row.tolist() for row in sources],
        "targets": [row.tolist() for row in targets],
        "cases": {name: results(case, *padded) for name, case in cases().items()},
    }
    OUTPUT.write_text(json.dumps(golden, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
