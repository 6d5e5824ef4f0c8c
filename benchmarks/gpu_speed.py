"""Times GPT-2 124M, or a Llama of its size, in bf16 on one GPU: troupe, then compiled PyTorch.

On an H100 it fails if troupe misses its targets for GPT-2.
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


def llama_kv_heads(shape: Shape) -> int:
    return shape.heads // 2


def llama_ffn(shape: Shape) -> int:
    """About as many weights in three matrices as GPT-2 has in two."""
    return shape.width * 8 // 3 // 64 * 64


def run_peer(module: str, name: str, shape: Shape, micro_batch: int, options: list[str]) -> float:
    command = [
        *(sys.executable, "-m", f"benchmarks.{module}", f"--shape={name}", "--precision=bf16"),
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
    parser.add_argument("--model", choices=["gpt2", "llama"], default="gpt2")
    parser.add_argument("--micro-batch", type=int, default=32, help="sequences, for both")
    parser.add_argument(
        "--rehearse", action="store_true", help="a tiny model, with PyTorch on the CPU"
    )
    options = parser.parse_args()

    name, batch = ("tiny", 1) if options.rehearse else ("gpt2", 512)
    shape = replace(SHAPES[name], batch=batch, warmup_steps=3, timed_steps=7)
    micro_batch = min(options.micro_batch, batch)
    settings = ["run.device=cuda", "train.precision=bf16", f"train.micro_batch_size={micro_batch}"]
    is_llama = options.model == "llama"
    if is_llama:
        settings += ["model.hparams=llama-tiny", "model.tied=true"]
        settings += [f"model.kv_heads={llama_kv_heads(shape)}", f"model.ffn={llama_ffn(shape)}"]
    print(f"{options.model} of {shape.layers} layers and width {shape.width} in bf16,", end=" ")
    print(f"{batch} x {shape.length} tokens a step, {micro_batch} at a time")

    troupe = run_troupe(options.program.resolve(), shape, 1, settings).tokens_per_s
    print(f"troupe  {troupe:>9,.0f} tokens/s", flush=True)
    peer_options = [] if options.rehearse else ["--device=cuda", "--compile"]
    module = "gpu_llama_peer" if is_llama else "pytorch_peer"
    peer = run_peer(module, name, shape, micro_batch, peer_options)
    print(f"PyTorch {peer:>9,.0f} tokens/s\nratio   {troupe / peer:>9.2f}")

    missed = troupe < H100_TOKENS_PER_S or troupe < H100_RATIO * peer
    if missed and not is_llama and not options.rehearse and "H100" in gpu_name():
        sys.exit(f"below the targets of {H100_TOKENS_PER_S:,} tokens/s and {H100_RATIO}x PyTorch")


if __name__ == "__main__":
    main()
