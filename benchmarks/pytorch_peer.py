"""Trains a reference model in one PyTorch configuration, and prints its speed as JSON.

Run it from the root: python -m benchmarks.pytorch_peer --shape tiny --precision bf16 --compile
"""

import argparse
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.shapes import ALL_SHAPES, Shape
from tests.reference.gpt2 import AdamWSettings, ClippedAdamW, Gpt2, Sizes
from tests.reference.llama import Llama

SHAPE_OPTIONS = ("batch", "length", "warmup_steps", "timed_steps")
Build = Callable[[Shape], torch.nn.Module]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=ALL_SHAPES, default="tiny")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="bf16")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--micro-batch", type=int, help="sequences at a time; by default all")
    for name in SHAPE_OPTIONS:
        parser.add_argument("--" + name.replace("_", "-"), type=int, help="replaces the shape's")
    parser.add_argument("--metrics", type=Path, default=os.devnull, help="gets a line per step")
    return parser.parse_args()


def build_model(shape: Shape) -> torch.nn.Module:
    sizes = Sizes(
        shape.layers,
        shape.width,
        shape.heads,
        shape.hidden,
        shape.vocab,
        shape.context,
        shape.kv_heads,
    )
    return Llama(sizes) if shape.model == "llama" else Gpt2(sizes, -(-shape.vocab // 64) * 64)


def train(shape: Shape, options: argparse.Namespace, build: Build) -> Iterator[float]:
    """Yields each step's loss, once the device has finished the step."""
    device = torch.device(options.device)
    with device:
        model = build(shape)
        # Made in advance, so that PyTorch pays nothing for reading data.
        batches = torch.randint(shape.vocab, (shape.steps, 2, shape.batch, shape.length))
    optimizer = ClippedAdamW(model, AdamWSettings(lr=1e-4))
    forward = torch.compile(model, dynamic=False) if options.compile else model
    rows = options.micro_batch or shape.batch

    for tokens, targets in batches:
        total = torch.zeros((), device=device)
        for part, part_targets in zip(tokens.split(rows), targets.split(rows), strict=True):
            with torch.autocast(device.type, torch.bfloat16, enabled=options.precision == "bf16"):
                loss = forward(part, part_targets) * (len(part) / shape.batch)
            loss.backward()
            total += loss.detach()
        optimizer.step()
        yield total.item()


def main(build: Build = build_model) -> None:
    options = parse_arguments()
    changes = {name: getattr(options, name) for name in SHAPE_OPTIONS}
    shape = replace(
        ALL_SHAPES[options.shape], **{k: v for k, v in changes.items() if v is not None}
    )
    shape = replace(shape, context=max(shape.context, shape.length))
    if options.threads:
        torch.set_num_threads(options.threads)
    torch.manual_seed(0)

    step_ms = []
    with options.metrics.open("w", buffering=1) as metrics:
        before = time.perf_counter()
        for loss in train(shape, options, build):
            now = time.perf_counter()
            step_ms.append((now - before) * 1000)
            before = now
            print(json.dumps({"loss": loss, "step_ms": step_ms[-1]}), file=metrics)

    report = {
        "torch": torch.__version__,
        "threads": torch.get_num_threads(),
        "tokens_per_s": shape.tokens_per_s(step_ms),
        "loss": loss,
    }
    if options.device.startswith("cuda"):
        report["peak_device_bytes"] = torch.cuda.max_memory_allocated(options.device)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
