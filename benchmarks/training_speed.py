"""Times troupe and PyTorch in turn on the CPU, and prints a table of speeds and ratios.

Run it from the root, with a Python that has torch: python -m benchmarks.training_speed

A round runs troupe and then each PyTorch variant, stock and tuned. A run's speed is that of its
median step after a warm-up. PyTorch's figure is that of its fastest variant; a variant that is far
behind sits out the later rounds. A ratio is the median over the rounds, with the lowest and the
highest. Memory is the peak resident set. It and the time from launch to the end of the first step
are the least of any run of any variant, so that PyTorch is not charged for compiling.
"""

import argparse
import importlib.metadata
import os
import statistics
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from benchmarks.contenders import ROOT, VARIANTS, Measurement, run_pytorch, run_troupe
from benchmarks.shapes import SHAPES

PEERS = ("stock", "tuned")
# A variant stays in the race while it has reached this share of the leader's speed.
CONTENDING = 0.8

Runs = dict[str, list[Measurement]]
"""By variant, a measurement for each round that it took part in."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--timed-steps", type=int, help="replaces each shape's")
    parser.add_argument("--threads", type=int, default=0, help="by default each side's own choice")
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for troupe")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not options.troupe.is_file():
        parser.error(f"there is no {options.troupe}; build it first")
    return options


def speed(runs: list[Measurement]) -> float:
    return statistics.median(run.tokens_per_s for run in runs)


def contending(runs: Runs) -> list[str]:
    """Those that have run in every round and are near the lead, the fastest first."""
    rounds = max(map(len, runs.values()))
    present = [variant for variant in runs if len(runs[variant]) == rounds]
    present.sort(key=lambda variant: -speed(runs[variant]))
    bar = CONTENDING * speed(runs[present[0]])
    return [v for v in present if max(run.tokens_per_s for run in runs[v]) >= bar]


def race(name: str, options: argparse.Namespace) -> dict[str, Runs]:
    shape = replace(SHAPES[name], timed_steps=options.timed_steps or SHAPES[name].timed_steps)
    results: dict[str, Runs] = defaultdict(lambda: defaultdict(list))

    def record(who: str, variant: str, run: Measurement) -> None:
        results[who][variant].append(run)
        print(
            f"{name:10} {who:6} {variant:13} {run.tokens_per_s:8,.0f} tokens/s"
            f" {run.peak_mib:6,.0f} MiB, first step after {run.first_step_s:.2f} s",
            file=sys.stderr,
        )

    for index in range(options.rounds):
        program = options.troupe.resolve()
        record("troupe", "", run_troupe(program, shape, options.threads, options.set))
        for peer in options.peers:
            for variant in contending(results[peer]) if index else options.variants:
                run = run_pytorch(name, shape, options.threads, variant, tuned=peer == "tuned")
                record(peer, variant, run)
    return results


def table_row(name: str, who: str, runs: Runs, troupe: list[Measurement]) -> str:
    best = contending(runs)[0]
    ratios = [a.tokens_per_s / b.tokens_per_s for a, b in zip(troupe, runs[best], strict=True)]
    spread = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    every_run = [run for variant in runs.values() for run in variant]
    cells = [
        name,
        who if who == "troupe" else f"{who} PyTorch, {best}",
        f"{speed(runs[best]):,.0f}",
        "" if who == "troupe" else spread,
        f"{min(run.peak_mib for run in every_run):,.0f}",
        f"{min(run.first_step_s for run in every_run):.2f}",
    ]
    return f"| {' | '.join(cells)} |"


def print_table(subject: str, unit: str, rows: list[str]) -> None:
    """The rows come from `table_row`."""
    print(f"| {subject} | Trainer | {unit}/s | troupe's ratio | Peak MiB | First step, s |")
    print("|---|---|---|---|---|---|")
    print("\n".join(rows))


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(": ")[1] for line in lines if line.startswith("model name")), "CPU")
    return f"{model}, {len(os.sched_getaffinity(0))} logical CPUs"


def main() -> None:
    options = parse_arguments()
    try:
        peer = f"; PyTorch {importlib.metadata.version('torch')}" if options.peers else ""
    except importlib.metadata.PackageNotFoundError:
        sys.exit(f"{sys.executable} has no torch; install it, or give --peers alone for none")
    rows = []
    for name in options.shapes:
        results = race(name, options)
        rows += [table_row(name, who, runs, results["troupe"][""]) for who, runs in results.items()]
    print(f"\n{describe_machine()}{peer}; rounds: {options.rounds}\n")
    print_table("Shape", "Tokens", rows)


if __name__ == "__main__":
    main()
