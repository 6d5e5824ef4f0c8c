"""Times the way to a validation loss of 1.88 on Tiny Shakespeare, in troupe and in PyTorch.

Run it from the root, with a Python that has torch: python -m benchmarks.recipe_speed input.txt

For each seed it runs examples/tiny-shakespeare-fast.toml in troupe, the same model, optimizer and
steps in PyTorch, and nanoGPT's recipe (examples/tiny-shakespeare.toml) in PyTorch. Each evaluates
once, at the end, on the last tenth of the text. PyTorch has the tuned allocator. A short trial of
each variant, which also fills the compiler's cache, finds the one with the fastest steps and the
one that would end first; both then run, and PyTorch gets the better figure of each kind.

Wall time is from launch to exit. The time of steps counts the first as a median step, so that
PyTorch is not charged there for compiling. A ratio is the median over the seeds, with the lowest
and the highest.
"""

import argparse
import importlib.metadata
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contenders import ROOT, TUNING, VARIANTS
from benchmarks.rounds import spread
from benchmarks.training_speed import describe_machine

FAST, NANOGPT = "tiny-shakespeare-fast", "tiny-shakespeare"
TITLES = {FAST: "the fast recipe", NANOGPT: "nanoGPT's recipe"}
TARGET = 1.88
TRIAL_STEPS = 40


@dataclass(frozen=True)
class Result:
    variant: str
    wall_s: float
    steps_s: float
    # None for a run that was cut short, whose times are then estimates.
    loss: float | None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text", type=Path, help="Tiny Shakespeare's input.txt")
    parser.add_argument("--seeds", nargs="+", type=int, default=[201, 202, 203])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument(
        "--sample",
        type=int,
        metavar="STEPS",
        help="cuts PyTorch's longer runs short, and counts the rest as median steps",
    )
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    options = parser.parse_args()
    for path in (options.text, options.troupe):
        if not path.is_file():
            parser.error(f"there is no {path}")
    return options


def measure(variant: str, command: list[str], metrics: Path, steps: int) -> Result:
    environment = {k: v for k, v in os.environ.items() if k not in TUNING}
    environment |= TUNING if variant else {}
    start = time.perf_counter()
    process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    wall_s = time.perf_counter() - start
    if process.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{process.stdout}{process.stderr}")
    lines = [json.loads(line) for line in metrics.read_text().splitlines()]
    times = [line["step_ms"] / 1000 for line in lines]
    median = statistics.median(times)
    untaken_s = (steps - len(lines)) * median
    steps_s = median + sum(times[1:]) + untaken_s
    return Result(variant, wall_s + untaken_s, steps_s, lines[-1].get("eval_loss"))


class Recipe:
    """One example with one seed. PyTorch reads the settings as troupe has resolved them."""

    def __init__(self, name: str, seed: int, folder: Path, options: argparse.Namespace) -> None:
        self.run = folder / f"{name}-{seed}"
        example = ROOT / f"examples/{name}.toml"
        self.steps: int = tomllib.loads(example.read_text())["train"]["steps"]
        self.command = [
            *(str(options.troupe.resolve()), "train", str(example), f"run.dir={self.run}"),
            *(f"data.train={options.text.resolve()}", f"run.seed={seed}"),
            *("run.device=cpu", "train.eval_every=0"),
        ]

    def in_troupe(self, stop_at: int = 0) -> Result:
        command = [*self.command, f"train.stop_at={stop_at}"]
        return measure("", command, self.run / "metrics.jsonl", self.steps)

    def in_pytorch(self, variant: str, stop_at: int | None) -> Result:
        if not self.run.exists():
            self.in_troupe(stop_at=1)
        metrics = self.run / "peer.jsonl"
        command = [
            *(sys.executable, "-m", "benchmarks.recipe_peer", str(self.run / "config.toml")),
            *(f"--variant={variant}", f"--metrics={metrics}"),
            f"--stop-at={min(stop_at or self.steps, self.steps)}",
        ]
        return measure(variant, command, metrics, self.steps)

    def best_variants(self, variants: list[str]) -> set[str]:
        if len(variants) == 1:
            return set(variants)
        for variant in variants:
            if variant.endswith("compiled"):
                self.in_pytorch(variant, 2)
        trials = [self.in_pytorch(variant, TRIAL_STEPS) for variant in variants]
        return {
            min(trials, key=lambda trial: trial.wall_s).variant,
            min(trials, key=lambda trial: trial.steps_s).variant,
        }


def race(options: argparse.Namespace, folder: Path) -> dict[str, list[list[Result]]]:
    """By contender and seed, a result for each variant."""
    results: dict[str, list[list[Result]]] = defaultdict(list)
    variants: dict[str, set[str]] = {}
    for seed in options.seeds:
        recipes = {name: Recipe(name, seed, folder, options) for name in TITLES}
        results[f"troupe, {TITLES[FAST]}"].append([recipes[FAST].in_troupe()])
        for name, recipe in recipes.items():
            if name not in variants:
                variants[name] = recipe.best_variants(options.variants)
            runs = [recipe.in_pytorch(v, options.sample) for v in sorted(variants[name])]
            results[f"PyTorch, {TITLES[name]}"].append(runs)
        for who, by_seed in results.items():
            print(f"seed {seed}: {who}: {by_seed[-1]}", file=sys.stderr)
    return results


def table_row(who: str, by_seed: list[list[Result]], troupe: list[list[Result]]) -> str:
    losses = [runs[0].loss for runs in by_seed]
    cells = [who, ", ".join("cut short" if loss is None else f"{loss:.3f}" for loss in losses)]
    for kind in ("wall_s", "steps_s"):
        best = [min(runs, key=lambda run: getattr(run, kind)) for runs in by_seed]
        times = [getattr(run, kind) for run in best]
        ratios = [t / getattr(ours[0], kind) for t, ours in zip(times, troupe, strict=True)]
        cells.append(f"{statistics.median(times):.1f} {best[0].variant}".strip())
        cells.append("" if by_seed is troupe else spread(ratios, "{:.1f}"))
    return f"| {' | '.join(cells)} |"


def main() -> None:
    options = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="troupe-benchmark-") as folder:
        results = race(options, Path(folder))
    troupe = next(iter(results.values()))
    print(f"\n{describe_machine()}; PyTorch {importlib.metadata.version('torch')}\n")
    print("| Trainer | Validation loss | Wall, s | troupe's ratio | Steps, s | troupe's ratio |")
    print("|---|---|---|---|---|---|")
    for who, by_seed in results.items():
        print(table_row(who, by_seed, troupe))
    if any(runs[0].loss is None or runs[0].loss > TARGET for runs in troupe):
        sys.exit(f"troupe missed the loss of {TARGET}")


if __name__ == "__main__":
    main()
