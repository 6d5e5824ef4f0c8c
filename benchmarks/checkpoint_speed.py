"""Times checkpoints of GPT-2 124M with AdamW state beside PyTorch's DCP and dd, and prints ratios.

Run it from the root, with a Python that has torch: python -m benchmarks.checkpoint_speed

disk      Each round saves durably, restores from the disk and from the page cache, and merges.
          troupe verifies checksums, and DCP has none. dd uses direct I/O, at the better of two
          block sizes. Both sides restore into memory that they have already touched.
training  Each round trains without saves and with them, first `troupe train` and then PyTorch with
          `async_save`. The time lost is the difference of the steps' total over the saves. Neither
          side deletes a checkpoint meanwhile.

Times are medians over the rounds. A ratio is the median of the rounds' own, with their range.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.checkpoint_peer import Peer
from benchmarks.contenders import ROOT, troupe_command
from benchmarks.shapes import SHAPES

SHAPE = SHAPES["gpt2-short"]
DD_BLOCKS = (4 << 20, 64 << 20)
# What is timed, its peer, and the ratio that it should not pass.
COMPARISONS = (
    ("training blocked", "async_save blocked", 0.1),
    ("training lost", "DCP training lost", 0.5),
    ("final save", "dd write", 1.3),
    ("final save", "DCP save", None),
    ("cached restore", "DCP cached load", 0.5),
    ("cold restore", "dd read", 1.3),
    ("cold restore", "DCP cold load", None),
    ("merge", "merge of 1/1200 the bytes", None),
)

Times = dict[str, float]


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def dd(*operands: str) -> float:
    return timed(partial(subprocess.run, ["dd", "status=none", *operands], check=True))


def files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def set_cached(folder: Path, cached: bool) -> None:
    for path in files_in(folder):
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while cached and file.read(1 << 20):
                pass


def clear(folder: Path) -> None:
    """Lets the disk finish freeing, so that the next timing does not pay for it."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.sync()


def disk_round(helper: "subprocess.Popen[str]", peer: Peer, folder: Path) -> Times:
    def ask(command: str) -> float:
        assert helper.stdin and helper.stdout
        print(command, folder, file=helper.stdin, flush=True)
        return float(helper.stdout.readline())

    times = {}
    clear(folder)
    times["final save"] = ask("save")
    size = sum(path.stat().st_size for path in files_in(folder))
    for name, cached in (("cold restore", False), ("cached restore", True)):
        set_cached(folder, cached)
        times[name] = ask("restore")

    writes, reads = [], []
    for block in DD_BLOCKS:
        clear(folder)
        sizes = (f"bs={block}", f"count={size}", "iflag=count_bytes")
        writes.append(dd("if=/dev/zero", f"of={folder}/dd", "oflag=direct", "conv=fsync", *sizes))
        reads.append(dd(f"if={folder}/dd", "of=/dev/null", "iflag=direct", f"bs={block}"))
    times["dd write"], times["dd read"] = min(writes), min(reads)

    clear(folder)
    times["DCP save"] = timed(partial(peer.save, folder))
    for name, cached in (("DCP cold load", False), ("DCP cached load", True)):
        set_cached(folder, cached)
        times[name] = timed(partial(peer.load, folder))

    for name, command in (("merge", "merge"), ("merge of 1/1200 the bytes", "merge-small")):
        clear(folder)
        times[name] = ask(command)
    return times


def training_round(options: argparse.Namespace, peer: Peer, folder: Path) -> Times:
    every, saves = options.save_every, options.saves
    steps = every * (saves + 1)

    def train_troupe(save_every: int) -> tuple[list[float], list[float]]:
        shape = replace(SHAPE, warmup_steps=0, timed_steps=steps)
        command = troupe_command(options.build / "troupe", shape, 0, folder)
        policy = [f"checkpoint.every_steps={save_every}", f"checkpoint.keep={steps}"]
        subprocess.run([*command, *policy], check=True, stdout=subprocess.DEVNULL)
        lines = (folder / "run/metrics.jsonl").read_text().splitlines()
        records = [json.loads(line) for line in lines]
        return (
            [record["step_ms"] / 1000 for record in records],
            [record["save_wait_ms"] / 1000 for record in records],
        )

    def cost(train: Callable[[int], tuple[list[float], list[float]]]) -> tuple[float, float]:
        clear(folder)
        plain, _ = train(0)
        clear(folder)
        saving, blocked = train(every)
        return sum(blocked) / saves, (sum(saving[every:]) - sum(plain[every:])) / saves

    times = {}
    times["training blocked"], times["training lost"] = cost(train_troupe)
    times["async_save blocked"], times["DCP training lost"] = cost(
        partial(peer.train, steps, folder=folder)
    )
    return times


def print_table(rounds: dict[str, list[float]]) -> None:
    print("| troupe | Seconds | Peer | Seconds | Ratio | Target |\n|---|---|---|---|---|---|")
    for ours, theirs, target in COMPARISONS:
        if ours not in rounds:
            continue
        ratios = [a / b for a, b in zip(rounds[ours], rounds[theirs], strict=True)]
        print(
            f"| {ours} | {statistics.median(rounds[ours]):.3f} "
            f"| {theirs} | {statistics.median(rounds[theirs]):.3f} "
            f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) "
            f"| {target or ''} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=["disk", "training"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--saves", type=int, default=3, help="in each training run")
    parser.add_argument("--save-every", type=int, default=4, help="steps")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--dir", type=Path, help="on the disk to time; by default the build's")
    options = parser.parse_args()

    peer = Peer(SHAPE)
    results = []
    with tempfile.TemporaryDirectory(dir=options.dir or options.build) as scratch:
        folder = Path(scratch).resolve() / "work"
        if options.only != "training":
            program = options.build / "benchmarks/checkpoint_io"
            pipe = subprocess.PIPE
            with subprocess.Popen([program], stdin=pipe, stdout=pipe, text=True) as helper:
                results += [disk_round(helper, peer, folder) for _ in range(options.rounds)]
        if options.only != "disk":
            results += [training_round(options, peer, folder) for _ in range(options.rounds)]

    rounds = defaultdict(list)
    for times in results:
        for name, seconds in times.items():
            rounds[name].append(seconds)
    print_table(rounds)


if __name__ == "__main__":
    main()
