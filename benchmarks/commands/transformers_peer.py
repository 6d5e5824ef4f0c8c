"""The jobs of model_cases.py, as users of transformers and PyTorch do them."""

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.commands.race import serve, sync
from benchmarks.generate_peer import PRECISIONS

FASTEST = "bf16" if "avx512_bf16" in Path("/proc/cpuinfo").read_text() else "fp32"


def load(folder: str, precision: str) -> Any:  # noqa: ANN401
    has_encoder = AutoConfig.from_pretrained(folder).is_encoder_decoder
    loader = AutoModelForSeq2SeqLM if has_encoder else AutoModelForCausalLM
    return loader.from_pretrained(folder, dtype=PRECISIONS[precision])


@torch.inference_mode()
def evaluate(folder: str, file: str, length: int, precision: str, targets: int) -> float:
    model, tokenizer = load(folder, precision), AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(Path(file).read_text(), verbose=False).input_ids
    stream = torch.tensor([*ids, tokenizer.eos_token_id][: targets + 1])
    total = 0.0
    for at in range(0, targets, length):
        window = stream[at : at + length + 1]
        logits = model(window[None, :-1], use_cache=False).logits[0].float()
        total += torch.nn.functional.cross_entropy(logits, window[1:], reduction="sum").item()
    return total / targets


@torch.inference_mode()
def generate(folder: str, file: str, tokens: int, beams: int, top_p: float) -> None:
    model, tokenizer = load(folder, FASTEST), AutoTokenizer.from_pretrained(folder)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokenizer.padding_side = "right" if model.config.is_encoder_decoder else "left"
    prompts = tokenizer(Path(file).read_text().split("\n"), return_tensors="pt", padding=True)
    sampling = {"do_sample": True, "top_p": top_p, "top_k": 0} if top_p < 1 else {}
    ids = model.generate(**prompts, max_new_tokens=tokens, num_beams=beams, **sampling)
    tokenizer.batch_decode(ids)


def adamw(model: torch.nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), fused=True)


def step(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    ids = torch.arange(8)[None]
    with torch.autocast("cpu", torch.bfloat16, enabled=FASTEST == "bf16"):
        model(ids, labels=ids).loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()


def begin(folder: str, imports: bool) -> None:
    config = AutoConfig.from_pretrained(folder)
    model = load(folder, "fp32") if imports else AutoModelForCausalLM.from_config(config)
    step(model, adamw(model))


def save(folder: str, file: str) -> None:
    model = load(folder, "fp32")
    optimizer = adamw(model)
    step(model, optimizer)
    torch.save(optimizer.state_dict(), file)


def resume(folder: str, file: str) -> None:
    """As transformers' Trainer does: the weights from safetensors, the rest from a pickle."""
    model = load(folder, "fp32")
    optimizer = adamw(model)
    optimizer.load_state_dict(torch.load(file))
    step(model, optimizer)


def export(folder: str, out: str, precision: str) -> None:
    load(folder, precision).save_pretrained(out)
    sync(out)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Their modules load on first use, which is start-up and not work.
    _ = transformers.GPT2LMHeadModel, transformers.LlamaForCausalLM, transformers.T5Model
    serve(globals())
