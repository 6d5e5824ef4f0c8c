"""The time of a training step's matrix products alone, which no trainer can beat.

Each linear layer's three products are timed apart, with their operands in the cache, by troupe and
by oneDNN with no packing to do; the faster counts. Attention's six products count at the same mean
rate, and only their causal half.
"""

import json
import os
import subprocess
from pathlib import Path

from benchmarks.shapes import Shape

# Products gain nothing from more tokens at a time than this.
AMPLE_TOKENS = 1024


def ceiling_tokens_per_s(
    program: Path, shape: Shape, precision: str, threads: int, environment: dict[str, str]
) -> float:
    """`program` is matmul_ceiling."""
    tokens = min(shape.batch * shape.length, AMPLE_TOKENS)
    qkv = shape.width + 2 * shape.width // shape.heads * (shape.kv_heads or shape.heads)
    mlp_in = shape.hidden * (2 if shape.model == "llama" else 1)
    width = shape.width
    block = [(width, qkv), (width, width), (width, mlp_in), (shape.hidden, width)]
    layers = [*block, (width, shape.vocab)]
    repeats = [shape.layers] * len(block) + [1]

    command = [str(program), precision, str(threads or len(os.sched_getaffinity(0)))]
    command += [f"{tokens},{inputs},{outputs}" for inputs, outputs in layers]
    output = subprocess.check_output(command, env=os.environ | environment, text=True)
    flop = ms = 0.0
    for index, product in enumerate(map(json.loads, output.splitlines())):
        flop += repeats[index // 3] * product["flop"]
        ms += repeats[index // 3] * min(product["troupe_ms"], product["onednn_ms"])
    attention_flop = 6 * shape.layers * tokens * (shape.length + 1) * width
    return tokens * 1000 / (ms * (1 + attention_flop / flop))
