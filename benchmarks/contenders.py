"""Runs troupe or one PyTorch configuration as a process, and measures both in the same way."""

import json
import math
import os
import random
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.shapes import Shape

ROOT = Path(__file__).resolve().parents[1]
# What "tuned" adds to stock PyTorch: glibc keeps freed memory, on huge pages.
TUNING = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "17179869184",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
# Makes troupe and each of PyTorch's libraries act as on a processor with no more than AVX2.
AVX2_ONLY = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    # With the cache that holds its AVX-512 kernels, compiled PyTorch's loss is not finite.
    "TORCHINDUCTOR_CACHE_DIR": str(ROOT / "build/torchinductor-avx2"),
}
VARIANTS = ("bf16-compiled", "bf16-eager", "fp32-compiled", "fp32-eager")


@dataclass(frozen=True)
class Measurement:
    tokens_per_s: float
    peak_mib: float
    first_step_s: float


Steps = list[dict[str, float]]


def measure(command: list[str], tuning: dict[str, str], metrics: Path, shape: Shape) -> Measurement:
    def rate(steps: Steps) -> float:
        return shape.tokens_per_s([step["step_ms"] for step in steps])

    return measure_steps(command, tuning, metrics, shape.steps, rate)


def measure_steps(
    command: list[str],
    tuning: dict[str, str],
    metrics: Path,
    count: int,
    rate: Callable[[Steps], float],
) -> Measurement:
    """`command` writes a line with `loss` and `step_ms` to `metrics` after each step."""
    environment = {k: v for k, v in os.environ.items() if k not in TUNING} | tuning
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log)
        while not (metrics.exists() and metrics.stat().st_size):
            if os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                break
            time.sleep(0.005)
        first_step_s = time.perf_counter() - start
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read()}")

    steps = [json.loads(line) for line in metrics.read_text().splitlines()]
    if len(steps) != count or not all(math.isfinite(step["loss"]) for step in steps):
        sys.exit(f"{' '.join(command)} did not take {count} steps with a finite loss")
    return Measurement(rate(steps), usage.ru_maxrss / 1024, first_step_s)


def write_random_shard(path: Path, shape: Shape) -> None:
    count = shape.steps * shape.batch * shape.length + 1
    tokens = random.Random(0).choices(range(shape.vocab), k=count)
    path.write_bytes(struct.pack(f"<3i1012x{count}H", 20240520, 1, count, *tokens))


def troupe_command(program: Path, shape: Shape, threads: int, folder: Path) -> list[str]:
    """Trains in `folder`/run, on tokens that this writes to `folder`."""
    write_random_shard(folder / "tokens.bin", shape)
    values = {
        "run.dir": folder / "run",
        "run.device": "cpu",
        "run.threads": threads,
        "model.name": shape.model,
        "model.layers": shape.layers,
        "model.width": shape.width,
        "model.heads": shape.heads,
        "model.kv_heads": shape.kv_heads or shape.heads,
        "model.ffn": shape.hidden,
        "model.vocab": shape.vocab,
        "model.context": shape.context,
        "data.train": folder / "tokens.bin",
        "train.steps": shape.steps,
        "train.batch_size": shape.batch,
        "train.seq_len": shape.length,
        "optimizer.name": "adamw",
        "optimizer.lr": 1e-4,
        "optimizer.schedule": "constant",
    }
    return [str(program), "train", *(f"{k}={v}" for k, v in values.items())]


def run_troupe(
    program: Path,
    shape: Shape,
    threads: int,
    settings: list[str],
    limits: dict[str, str] | None = None,
) -> Measurement:
    with tempfile.TemporaryDirectory(prefix="troupe-benchmark-") as name:
        folder = Path(name)
        command = [*troupe_command(program, shape, threads, folder), *settings]
        return measure(command, limits or {}, folder / "run/metrics.jsonl", shape)


def run_pytorch(
    name: str, shape: Shape, threads: int, variant: str, tuned: bool, limits: dict[str, str]
) -> Measurement:
    precision, mode = variant.split("-")
    with tempfile.TemporaryDirectory(prefix="troupe-benchmark-") as folder:
        metrics = Path(folder) / "metrics.jsonl"
        command = [
            *(sys.executable, "-m", "benchmarks.pytorch_peer", f"--shape={name}"),
            *(f"--precision={precision}", f"--threads={threads}", f"--metrics={metrics}"),
            f"--timed-steps={shape.timed_steps}",
            *(["--compile"] if mode == "compiled" else []),
        ]
        return measure(command, (TUNING if tuned else {}) | limits, metrics, shape)
