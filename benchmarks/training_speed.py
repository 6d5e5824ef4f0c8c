"""Times troupe and PyTorch in turn on the CPU, and prints the tables of docs/performance.md.

Run it from the root, with a Python that has torch: python -m benchmarks.training_speed

A round runs troupe, between two timings of its ceiling, and then each PyTorch variant, stock and
tuned. A run's speed is that of its median step after a warm-up. PyTorch's figure is that of its
fastest variant; a variant that is far behind sits out the later rounds. A ratio is the median over
the rounds, with the lowest and the highest. Memory is the peak resident set. It and the time from
launch to the end of the first step are the least of any run of any variant.
"""

import argparse
import importlib.metadata
import os
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.ceiling import ceiling_tokens_per_s
from benchmarks.contenders import AVX2_ONLY, ROOT, VARIANTS, Measurement, run_pytorch, run_troupe
from benchmarks.rounds import Runs, contending, print_markdown, ratios, speed, spread
from benchmarks.shapes import ALL_SHAPES, SHAPES

PEERS = ("stock", "tuned")


@dataclass(frozen=True)
class Processor:
    """A kind of processor to act as, with what troupe and PyTorch would each use on it."""

    precisions: tuple[str, ...]
    variants: tuple[str, ...]
    limits: dict[str, str]


FP32_VARIANTS = tuple(variant for variant in VARIANTS if variant.startswith("fp32"))
PROCESSORS = {
    "bf16": Processor(("bf16", "int8"), VARIANTS, {}),
    "fp32": Processor(("fp32",), FP32_VARIANTS, {}),
    "avx2": Processor(("fp32",), FP32_VARIANTS, AVX2_ONLY),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shapes", nargs="+", choices=ALL_SHAPES, default=list(SHAPES))
    parser.add_argument("--processors", nargs="+", choices=PROCESSORS, default=list(PROCESSORS))
    parser.add_argument("--no-int8", action="store_true", help="for a CPU without AVX-512 VNNI")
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
    options.ceiling = options.troupe.parent / "benchmarks/matmul_ceiling"
    for program in (options.troupe, options.ceiling):
        if not program.is_file():
            parser.error(f"there is no {program}; build it first")
    for name in options.processors:
        if not set(PROCESSORS[name].variants) & set(options.variants):
            parser.error(f"none of --variants suits the processor {name}")
    return options


class Race:
    """One shape on one kind of processor."""

    def __init__(self, name: str, processor: str, options: argparse.Namespace) -> None:
        self.name, self.options = name, options
        self.label = " (AVX2)" if processor == "avx2" else ""
        self.processor = PROCESSORS[processor]
        shape = ALL_SHAPES[name]
        self.shape = replace(shape, timed_steps=options.timed_steps or shape.timed_steps)
        self.troupe: Runs = defaultdict(list)
        self.peers: dict[str, Runs] = {peer: defaultdict(list) for peer in options.peers}
        self.percents_of_ceiling: dict[str, list[float]] = defaultdict(list)

    def record(self, who: str, runs: Runs, variant: str, run: Measurement) -> None:
        runs[variant].append(run)
        print(
            f"{self.name:10} {who:6} {variant + self.label:20} {run.tokens_per_s:8,.0f} tokens/s"
            f" {run.peak_mib:6,.0f} MiB, first step after {run.first_step_s:.2f} s",
            file=sys.stderr,
        )

    def run_troupe(self, precision: str) -> None:
        options, limits = self.options, self.processor.limits
        settings = [f"train.precision={precision}", *options.set]
        run = run_troupe(options.troupe.resolve(), self.shape, options.threads, settings, limits)
        self.record("troupe", self.troupe, precision, run)

    def ceiling(self, precision: str) -> float:
        options, limits = self.options, self.processor.limits
        return ceiling_tokens_per_s(options.ceiling, self.shape, precision, options.threads, limits)

    def run_round(self) -> None:
        for precision in self.processor.precisions:
            if precision == "bf16":
                before = self.ceiling(precision)
                self.run_troupe(precision)
                ceiling = statistics.mean([before, self.ceiling(precision)])
                reached = self.troupe[precision][-1].tokens_per_s
                self.percents_of_ceiling[precision].append(100 * reached / ceiling)
            elif precision != "int8" or not self.options.no_int8:
                self.run_troupe(precision)
        asked = [v for v in self.processor.variants if v in self.options.variants]
        for peer, runs in self.peers.items():
            for variant in contending(runs) if runs else asked:
                tuned, limits = peer == "tuned", self.processor.limits
                run = run_pytorch(
                    self.name, self.shape, self.options.threads, variant, tuned, limits
                )
                self.record(peer, runs, variant, run)

    def speed_rows(self) -> list[list[str]]:
        rows = []
        for precision, troupe in self.troupe.items():
            percents = self.percents_of_ceiling[precision]
            row = [self.name, precision + self.label, f"{speed(troupe):,.0f}"]
            row.append(spread(percents, "{:.0f}", "%") if percents else "")
            for runs in self.peers.values():
                best = contending(runs)[0]
                row += [f"{speed(runs[best]):,.0f}, {best}", spread(ratios(troupe, runs[best]))]
            rows.append(row)
        return rows

    def footprint_row(self) -> list[str]:
        precision, troupe = next(iter(self.troupe.items()))
        pytorch = [run for runs in self.peers.values() for own in runs.values() for run in own]
        sides = [troupe, pytorch] if pytorch else [troupe]
        return [
            self.name,
            precision + self.label,
            " and ".join(f"{min(run.peak_mib for run in side):,.0f}" for side in sides),
            " and ".join(f"{min(run.first_step_s for run in side):.2f}" for side in sides),
        ]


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
    races = [Race(name, kind, options) for kind in options.processors for name in options.shapes]
    for race in races:
        for _ in range(options.rounds):
            race.run_round()

    print(f"\n{describe_machine()}{peer}; rounds: {options.rounds}")
    heads = ["Shape", "Precision", "Tokens/s", "Of the ceiling"]
    heads += [head for name in options.peers for head in (f"{name.title()} PyTorch", "Ratio")]
    print_markdown(heads, [row for race in races for row in race.speed_rows()])
    heads = ["Shape", "Precision", "Peak MiB, troupe and PyTorch", "First step, s"]
    print_markdown(heads, [race.footprint_row() for race in races])


if __name__ == "__main__":
    main()
