"""Times two ranks of one core each, against one such rank and against PyTorch on gloo.

Run it from the root, with a Python that has torch: python -m benchmarks.scaling

Every rank of either side takes the shape's whole batch (1 x 1,024 tokens for gpt2) in each step,
with no gradient accumulation to hide the transfers behind. Both sides run under mpirun, with a rank
pinned to each of two cores. parallel.shard=optimizer meets DDP, and full meets FSDP. On one host
troupe uses shared memory, and gloo the loopback interface. The link joins two network namespaces
at 1 Gbit/s each way, which needs root. A run's speed is that of its median step after a warm-up. A
ratio is the median over the rounds, with the lowest and the highest, against the fastest variant.

Each of these takes under two minutes: --rounds 1 with --races scaling, --races ddp --links host,
and so on for one race on one link.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from benchmarks.contenders import ROOT, VARIANTS, measure, troupe_command
from benchmarks.rounds import spread
from benchmarks.shapes import SHAPES, Shape
from benchmarks.training_speed import describe_machine

LINKS = {"host": "one host", "1gbit": "1 Gbit/s"}
# By race: troupe's parallel.shard, and its peer.
PEERS = {"ddp": ("optimizer", "DDP"), "fsdp": ("full", "FSDP")}
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    races = ["scaling", *PEERS]
    parser.add_argument("--races", nargs="+", choices=races, default=races)
    parser.add_argument("--links", nargs="+", choices=LINKS, default=list(LINKS))
    parser.add_argument("--shape", choices=SHAPES, default="gpt2")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS[:2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--warmup-steps", type=int, default=2)
    parser.add_argument("--timed-steps", type=int, default=3)
    parser.add_argument("--cores", type=int, nargs=2, default=sorted(os.sched_getaffinity(0))[:2])
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    options = parser.parse_args()
    if options.rounds < 1 or options.timed_steps < 1:
        parser.error("--rounds and --timed-steps must be at least 1")
    if len(options.cores) < 2:
        parser.error("this needs two cores")
    if not options.troupe.is_file():
        parser.error(f"there is no {options.troupe}; build it first")
    return options


def on_cores(command: list[str], cores: list[int], link: str) -> list[str]:
    """Runs `command` as one rank on each of `cores`."""
    apart = link != "host"
    line = (
        [str(ROOT / "tests/cluster/with-hosts"), "--rate", link, str(len(cores))] if apart else []
    )
    line += MPIRUN
    for rank, core in enumerate(cores):
        line += ["-n", "1", "--wdir", str(ROOT), *(["--host", f"host{rank + 1}"] if apart else [])]
        line += ["env", f"GLOO_SOCKET_IFNAME={'eth0' if apart else 'lo'}"]
        line += ["taskset", "-c", str(core), *command, ":"]
    return line[:-1]


class Round:
    """Measures tokens a second. troupe's runs serve every race of the round."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.troupe = cache(self.run_troupe)

    def run(
        self, name: str, ranks: int, link: str, command: Callable[[Shape, Path], list[str]]
    ) -> float:
        shape = replace(
            SHAPES[self.options.shape],
            batch=ranks * SHAPES[self.options.shape].batch,
            warmup_steps=self.options.warmup_steps,
            timed_steps=self.options.timed_steps,
        )
        with tempfile.TemporaryDirectory(prefix="troupe-benchmark-") as folder:
            line = on_cores(command(shape, Path(folder)), self.options.cores[:ranks], link)
            rate = measure(line, {}, Path(folder) / "run/metrics.jsonl", shape).tokens_per_s
        print(f"{name:24} {ranks} on {LINKS[link]}: {rate:,.0f} tokens/s", file=sys.stderr)
        return rate

    def run_troupe(self, ranks: int, link: str, shard: str) -> float:
        def command(shape: Shape, folder: Path) -> list[str]:
            program = self.options.troupe.resolve()
            return [*troupe_command(program, shape, 1, folder), f"parallel.shard={shard}"]

        return self.run(f"troupe, {shard}", ranks, link, command)

    def pytorch(self, link: str, strategy: str, variant: str) -> float:
        def command(shape: Shape, folder: Path) -> list[str]:
            (folder / "run").mkdir()
            return [
                *(sys.executable, "-m", "benchmarks.scaling_peer", f"--shape={self.options.shape}"),
                *(f"--strategy={strategy}", f"--variant={variant}", f"--steps={shape.steps}"),
                f"--metrics={folder / 'run/metrics.jsonl'}",
            ]

        return self.run(f"{strategy}, {variant}", 2, link, command)


def table_row(link: str, shard: str, by_peer: dict[str, list[tuple[float, float]]]) -> str:
    peer = max(by_peer, key=lambda name: statistics.median(pair[1] for pair in by_peer[name]))
    own, other = (statistics.median(side) for side in zip(*by_peer[peer], strict=True))
    ratios = [a / b for a, b in by_peer[peer]]
    summary = spread(ratios)
    return f"| {LINKS[link]} | {shard} | {own:,.0f} | {peer} | {other:,.0f} | {summary} |"


def main() -> None:
    options = parse_arguments()
    # By link, sharding and race, then by peer: each round's two speeds.
    results: dict[tuple[str, str, str], dict[str, list[tuple[float, float]]]]
    results = defaultdict(lambda: defaultdict(list))
    for _ in range(options.rounds):
        runs = Round(options)
        if "scaling" in options.races:
            speeds = runs.troupe(2, "host", "optimizer"), 2 * runs.troupe(1, "host", "optimizer")
            results["host", "optimizer", "scaling"]["twice one rank"].append(speeds)
        for race in (race for race in options.races if race in PEERS):
            shard, strategy = PEERS[race]
            for link in options.links:
                for variant in options.variants:
                    speeds = runs.troupe(2, link, shard), runs.pytorch(link, strategy, variant)
                    results[link, shard, race][f"{strategy}, {variant}"].append(speeds)

    shape = SHAPES[options.shape]
    print(f"\n{describe_machine()}; {options.shape}, {shape.batch} x {shape.length} a rank\n")
    print("| Link | parallel.shard | Tokens/s | Peer | Its tokens/s | troupe's ratio |")
    print("|---|---|---|---|---|---|")
    for (link, shard, _race), by_peer in results.items():
        print(table_row(link, shard, by_peer))


if __name__ == "__main__":
    main()
