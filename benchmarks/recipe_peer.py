"""Trains in PyTorch what a run's config.toml describes: a GPT-2 or a Llama on the bytes of a text.

It writes troupe's metrics, with the loss on all of the held-out text after the last step.
benchmarks.recipe_speed runs it.
"""

import argparse
import json
import math
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tests.reference.gpt2 import Gpt2, Sizes
from tests.reference.llama import Llama

Section = dict[str, Any]


def learning_rate(step: int, steps: int, settings: Section) -> float:
    peak, least, warmup = settings["lr"], settings["min_lr"], settings["warmup_steps"]
    if step <= warmup:
        return float(peak * step / warmup)
    if settings["schedule"] == "cosine":
        decayed = (1 - math.cos(math.pi * (step - 1 - warmup) / (steps - warmup))) / 2
    elif settings["schedule"] == "linear":
        decayed = (step - 1 - warmup) / (steps - warmup)
    elif settings["schedule"] == "wsd":
        decayed = max(0, 1 - (steps + 1 - step) / (settings["decay_steps"] or steps // 5))
    else:
        raise SystemExit(f"the peer lacks the schedule {settings['schedule']}")
    return float(peak + (least - peak) * decayed)


class Optimizer:
    """Clipping, torch.optim.Muon on views of the logical matrices if asked, and fused AdamW."""

    def __init__(self, model: nn.Module, sizes: Section, settings: Section) -> None:
        self.parameters = list(model.parameters())
        self.clip = settings["clip"]
        # Each hidden weight, and its views.
        self.hidden: list[tuple[Tensor, tuple[Tensor, ...]]] = []
        rest = []
        for name, weight in model.named_parameters():
            if settings["name"] == "muon" and name.startswith("blocks") and weight.dim() == 2:
                rows = sizes["ffn"] if "mlp_in" in name else sizes["width"]
                self.hidden.append((weight, weight.detach().split(rows)))
            else:
                rest.append(weight)
        matrices = {"params": [p for p in rest if p.dim() == 2]}
        vectors = {"params": [p for p in rest if p.dim() < 2], "weight_decay": 0.0}
        betas, decay = (settings["beta1"], settings["beta2"]), settings["weight_decay"]
        adamw = torch.optim.AdamW([matrices, vectors], 0, betas, settings["eps"], decay, fused=True)
        # With the factor on each one's rate.
        self.rules: list[tuple[torch.optim.Optimizer, float]] = [(adamw, 1)]
        if self.hidden:
            # PyTorch's scale is fixed at 0.2.
            boost = settings["muon_scale"] / 0.2
            muon = torch.optim.Muon(
                [view for _, views in self.hidden for view in views],
                weight_decay=decay / boost,
                momentum=settings["muon_momentum"],
                ns_steps=settings["muon_iterations"],
                adjust_lr_fn="match_rms_adamw",
            )
            self.rules.append((muon, boost))

    def step(self, rate: float) -> None:
        if self.clip:
            nn.utils.clip_grad_norm_(self.parameters, self.clip)
        for weight, views in self.hidden:
            for view, gradient in zip(views, weight.grad.chunk(len(views)), strict=True):
                view.grad = gradient
        for rule, factor in self.rules:
            for group in rule.param_groups:
                group["lr"] = rate * factor
            rule.step()
        for parameter in self.parameters:
            parameter.grad = None


def build(sizes: Section) -> nn.Module:
    if sizes["kv_heads"] != sizes["heads"] or sizes["qk_norm"] or not sizes["tied"]:
        raise SystemExit("the peer lacks grouped keys, their norm and an untied output layer")
    plain = Sizes(*(sizes[k] for k in ("layers", "width", "heads", "ffn", "vocab", "context")))
    model = Gpt2(plain) if sizes["name"] == "gpt2" else Llama(plain)
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            depth = 2 * plain.layers if name.endswith("_out.weight") else 1
            nn.init.normal_(weight, std=0.02 / math.sqrt(depth))
    return model


@torch.no_grad()
def evaluate(loss_of: Callable[[Tensor], Tensor], windows: Tensor) -> float:
    return sum(float(loss_of(part)) * len(part) for part in windows.split(32)) / len(windows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--variant", required=True, help="such as bf16-compiled")
    parser.add_argument("--stop-at", type=int, required=True)
    parser.add_argument("--metrics", type=Path, required=True)
    options = parser.parse_args()
    config = tomllib.loads(options.config.read_text())
    precision, mode = options.variant.split("-")
    torch.manual_seed(config["run"]["seed"])

    text = bytearray(Path(config["data"]["train"][0]).read_bytes())
    tokens = torch.frombuffer(text, dtype=torch.uint8).long()
    cut = len(tokens) - round(len(tokens) * config["data"]["eval_fraction"])
    length, batch, steps = (config["train"][k] for k in ("seq_len", "batch_size", "steps"))
    windows, held_out = (p.unfold(0, length + 1, length) for p in (tokens[:cut], tokens[cut:]))
    epochs = -(-steps * batch // len(windows))
    order = torch.cat([torch.randperm(len(windows)) for _ in range(epochs)])

    model = build(config["model"])
    optimizer = Optimizer(model, config["model"], config["optimizer"])
    forward = torch.compile(model, dynamic=False) if mode == "compiled" else model

    def loss_of(rows: Tensor, through: nn.Module = model) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            return through(rows[:, :-1].contiguous(), rows[:, 1:].contiguous())

    with options.metrics.open("w") as metrics:
        for step in range(1, options.stop_at + 1):
            before = time.perf_counter()
            loss = loss_of(windows[order[(step - 1) * batch : step * batch]], forward)
            loss.backward()
            optimizer.step(learning_rate(step, steps, config["optimizer"]))
            line = {"loss": loss.item(), "step_ms": (time.perf_counter() - before) * 1000}
            if step == steps:
                line["eval_loss"] = evaluate(loss_of, held_out)
            print(json.dumps(line), file=metrics)


if __name__ == "__main__":
    main()
