"""Times training on one GPU, at length 1024 and half a million tokens a step.

GPT-2 124M and SmolLM2-135M run beside compiled PyTorch, and Qwen2.5-1.5B in bf16 beside itself
in fp8. On an H100 it fails if troupe misses a target.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.contenders import ROOT, troupe_command
from benchmarks.shapes import ALL_SHAPES, Shape

H100_GPT2_RATIO = 1.2
PEER_MICRO_BATCH = 32
BF16 = "train.precision=bf16"
FP8 = "train.precision=fp8"
MUON = "optimizer.name=muon"


@dataclass(frozen=True)
class Variant:
    """The first of a model's is the one that the others, and PyTorch, are compared with."""

    name: str
    settings: list[str]
    h100_target: int = 0


SHAPE_NAMES = {"gpt2": "gpt2", "smollm": "smollm", "qwen": "qwen2.5-1.5b"}
QWEN = "model.hparams=qwen2.5-1.5b"
VARIANTS = {
    "gpt2": [
        Variant("bf16", [BF16], 560_000),
        Variant("bf16, 64 at a time", [BF16, "train.micro_batch_size=64"]),
        Variant("bf16, Muon", [BF16, MUON]),
        Variant("fp8", [FP8]),
    ],
    "smollm": [Variant("bf16", [BF16]), Variant("fp8", [FP8])],
    "qwen": [
        Variant("bf16", [QWEN, BF16], 60_000),
        Variant("fp8", [QWEN, FP8], 80_000),
        Variant("fp8, 16 at a time", [QWEN, FP8, "train.micro_batch_size=16"]),
        Variant("fp8, Muon", [QWEN, FP8, MUON]),
    ],
}


def shape_of(model: str, rehearse: bool) -> Shape:
    if rehearse:
        tiny = replace(ALL_SHAPES["tiny"], layers=1, batch=1, warmup_steps=1, timed_steps=2)
        return replace(tiny, model=ALL_SHAPES[SHAPE_NAMES[model]].model)
    shape = replace(ALL_SHAPES[SHAPE_NAMES[model]], context=1024, batch=512, length=1024)
    return replace(shape, warmup_steps=2, timed_steps=3 if model == "qwen" else 7)


def time_troupe(program: Path, shape: Shape, settings: list[str]) -> tuple[float, float]:
    """Tokens a second, and the last loss. Ends the run before it saves, which would take long."""
    with tempfile.TemporaryDirectory(prefix="troupe-benchmark-") as name:
        folder = Path(name)
        # The data's ids stay within 16 bits, which saves the model no work.
        data = replace(shape, vocab=min(shape.vocab, 1 << 16))
        command = troupe_command(program, data, os.cpu_count() or 1, folder)
        command += ["run.device=cuda", f"model.vocab={shape.vocab}", "train.steps=1000", *settings]
        metrics, log = folder / "run/metrics.jsonl", folder / "log.txt"
        with (
            log.open("w") as output,
            subprocess.Popen(command, stdout=output, stderr=output) as process,
        ):
            while not metrics.exists() or metrics.read_text().count("\n") < shape.steps:
                if process.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.1)
            process.kill()
        steps = [json.loads(line) for line in metrics.read_text().splitlines()[: shape.steps]]
    if not all(step["loss"] is not None and math.isfinite(step["loss"]) for step in steps):
        raise RuntimeError("a loss was not finite")
    return shape.tokens_per_s([step["step_ms"] for step in steps]), steps[-1]["loss"]


def time_peer(model: str, shape: Shape, rehearse: bool) -> float:
    command = [
        *(sys.executable, "-m", "benchmarks.pytorch_peer", "--precision=bf16"),
        *(
            f"--batch={shape.batch}",
            f"--length={shape.length}",
            f"--micro-batch={PEER_MICRO_BATCH}",
        ),
        *(f"--warmup-steps={shape.warmup_steps}", f"--timed-steps={shape.timed_steps}"),
        *(
            ["--shape=tiny"]
            if rehearse
            else [f"--shape={SHAPE_NAMES[model]}", "--device=cuda", "--compile"]
        ),
    ]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    return float(json.loads(output.splitlines()[-1])["tokens_per_s"])


def gpu_facts() -> tuple[str, float]:
    """Its name and compute capability."""
    query = ["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"]
    name, capability = subprocess.check_output(query, text=True).splitlines()[0].split(", ")
    return name, float(capability)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, nargs="?", default=ROOT / "build/troupe")
    parser.add_argument("--model", choices=VARIANTS, default="gpt2")
    parser.add_argument(
        "--rehearse", action="store_true", help="a tiny model, with PyTorch on the CPU"
    )
    options = parser.parse_args()
    gpu, capability = ("the emulator", 9.0) if options.rehearse else gpu_facts()
    shape = shape_of(options.model, options.rehearse)
    print(f"{options.model} of {shape.layers} layers and width {shape.width},", end=" ")
    print(f"{shape.batch} x {shape.length} tokens a step, on {gpu}")

    first = math.nan
    failures = []
    for variant in VARIANTS[options.model]:
        if FP8 in variant.settings and capability < 9:
            print(f"{variant.name:<22}skipped: needs compute capability 9.0")
            continue
        try:
            rate, loss = time_troupe(options.program.resolve(), shape, variant.settings)
        except RuntimeError as error:
            failures.append(f"{variant.name} failed: {error}")
            continue
        if variant is VARIANTS[options.model][0]:
            first = rate
        print(f"{variant.name:<22}{rate:>9,.0f} tokens/s  {rate / first:.3f}x  loss {loss:.4f}")
        if "H100" in gpu and rate < variant.h100_target:
            failures.append(f"{variant.name} is below {variant.h100_target:,} tokens/s")

    if options.model != "qwen":
        peer = time_peer(options.model, shape, options.rehearse)
        print(f"{'PyTorch, bf16':<22}{peer:>9,.0f} tokens/s; troupe's bf16 is {first / peer:.3f}x")
        if options.model == "gpt2" and "H100" in gpu and first < H100_GPT2_RATIO * peer:
            failures.append(f"bf16 is below {H100_GPT2_RATIO}x PyTorch")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
