"""Times GPT-2 124M in bf16 on one GPU: troupe, then compiled PyTorch.

On an H100 it fails if troupe misses its targets.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.contenders import ROOT, run_troupe
from benchmarks.shapes import SHAPES, Shape

H100_TOKENS_PER_S = 560_000
H100_RATIO = 1.2


def run_peer(name: str, shape: Shape, micro_batch: int, options: list[str]) -> float:
    command = [
        *(sys.executable, "-m", "benchmarks.pytorch_peer", f"--shape={name}", "--precision=bf16"),
        *(f"--batch={shape.batch}", f"--micro-batch={micro_batch}", f"--length={shape.length}"),
        *(f"--warmup-steps={shape.warmup_steps}", f"--timed-steps={shape.timed_steps}"),
        *options,
    ]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    return float(json.loads(output.splitlines()[-1])["tokens_per_s"])


def gpu_name() -> str:
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    return subprocess.check_output(query, text=True).splitlines()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, nargs="?", default=ROOT / "build/troupe")
    parser.add_argument("--micro-batch", type=int, default=32, help="sequences, for both")
    parser.add_argument(
        "--rehearse", action="store_true", help="a tiny model, with PyTorch on the CPU"
    )
    options = parser.parse_args()

    name, batch = ("tiny", 1) if options.rehearse else ("gpt2", 512)
    shape = replace(SHAPES[name], batch=batch, warmup_steps=3, timed_steps=7)
    micro_batch = min(options.micro_batch, batch)
    settings = ["run.device=cuda", "train.precision=bf16", f"train.micro_batch_size={micro_batch}"]
    print(f"{name} in bf16, {batch} x {shape.length} tokens a step, {micro_batch} at a time")

    troupe = run_troupe(options.program.resolve(), shape, 1, settings).tokens_per_s
    print(f"troupe  {troupe:>9,.0f} tokens/s", flush=True)
    peer_options = [] if options.rehearse else ["--device=cuda", "--compile"]
    peer = run_peer(name, shape, micro_batch, peer_options)
    print(f"PyTorch {peer:>9,.0f} tokens/s\nratio   {troupe / peer:>9.2f}")

    missed = troupe < H100_TOKENS_PER_S or troupe < H100_RATIO * peer
    if missed and not options.rehearse and "H100" in gpu_name():
        sys.exit(f"below the targets of {H100_TOKENS_PER_S:,} tokens/s and {H100_RATIO}x PyTorch")


if __name__ == "__main__":
    main()
