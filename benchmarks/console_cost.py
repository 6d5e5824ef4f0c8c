"""Measures what a watching console and NaN forensics cost a CPU run, and how soon `status` answers.

Run it from the root: python -m benchmarks.console_cost

A machine's speed drifts by far more than these costs, so each is taken from many short pairs, whose
order is drawn at random.

Console: one job fills all cores, with a console connected. Of two spells of 0.1 s, one starts with
a look of `watch`. The steps that this spell loses, fractions included, are the cost of a look, and
`watch` takes one a second.

Forensics: two ranks of one thread take one step with them and one without. A lone rank does no
work for them. The tenth of the pairs that differ most on either side is left out, as those met some
other load; forensics do the same work in every step.

Then `status` is timed, in an open console and as a whole process, while the job saves every step.
"""

import argparse
import bisect
import itertools
import json
import math
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.contenders import ROOT, troupe_command
from benchmarks.shapes import SHAPES
from benchmarks.training_speed import describe_machine

SPELL_S = 0.1
LOOKS_PER_S = 1
MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", "2")


@dataclass(frozen=True)
class Cost:
    """A share of the throughput."""

    mean: float
    error: float

    def __str__(self) -> str:
        return f"{self.mean:.2%}, standard error {self.error:.2%}"


def mean_of(samples: list[float]) -> Cost:
    return Cost(statistics.fmean(samples), statistics.stdev(samples) / len(samples) ** 0.5)


def trimmed_mean_of(samples: list[float], share: float = 0.1) -> Cost:
    """Without that share at either end. The error is Tukey and McLaughlin's."""
    cut = int(len(samples) * share)
    kept = sorted(samples)[cut : len(samples) - cut]
    clipped = mean_of([kept[0]] * cut + kept + [kept[-1]] * cut)
    return Cost(statistics.fmean(kept), clipped.error * len(samples) / len(kept))


def step_times(metrics: Path) -> list[float]:
    lines = metrics.read_text().split("\n")[:-1]
    return [float(json.loads(line)["step_ms"]) / 1000 for line in lines]


def await_report(metrics: Path) -> float:
    """When the job next reports, which is as the last step in the report ends."""
    size = metrics.stat().st_size
    while metrics.stat().st_size == size:
        time.sleep(0.001)
    return time.monotonic()


def console_cost(console: list[str], metrics: Path, seconds: float) -> Cost:
    with subprocess.Popen(
        console, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
    ) as session:
        print("status", file=session.stdin, flush=True)
        origin = await_report(metrics)
        earlier = len(step_times(metrics))
        pairs = [random.sample([False, True], 2) for _ in range(round(seconds / SPELL_S / 2))]
        edges = [time.monotonic()]
        for looks in itertools.chain(*pairs):
            if looks:
                print("watch --count 1", file=session.stdin, flush=True)
            time.sleep(SPELL_S)
            edges.append(time.monotonic())
    if session.returncode != 0:
        raise SystemExit("the console failed")
    ends = [origin]
    while ends[-1] <= edges[-1]:
        await_report(metrics)
        ends = list(itertools.accumulate(step_times(metrics)[earlier:], initial=origin))

    def steps_by(moment: float) -> float:
        step = bisect.bisect(ends, moment) - 1
        return step + (moment - ends[step]) / (ends[step + 1] - ends[step])

    speeds = [(steps_by(b) - steps_by(a)) / (b - a) for a, b in itertools.pairwise(edges)]
    scale = SPELL_S * LOOKS_PER_S / statistics.fmean(speeds)
    spells = zip(pairs, speeds[::2], speeds[1::2], strict=True)
    return mean_of([scale * (b - a if pair[0] else a - b) for pair, a, b in spells])


def forensics_cost(program: Path, settings: list[str], steps: int, warmup_pairs: int) -> Cost:
    command = [*MPIRUN, str(program), *settings, "run.threads=1", f"train.steps={steps}"]
    times: dict[str, list[float]] = {"on": [], "off": []}
    for line in subprocess.check_output(command, text=True).splitlines():
        side, milliseconds = line.split()
        times[side].append(float(milliseconds))
    pairs = list(zip(times["on"], times["off"], strict=True))[warmup_pairs:]
    return trimmed_mean_of([2 * (on - off) / (on + off) for on, off in pairs])


def time_status(how: str, ask: Callable[[], str]) -> None:
    times: dict[str, list[float]] = {}
    for _ in range(100):
        time.sleep(0.01)
        start = time.perf_counter()
        status = json.loads(ask())
        doing = "saving" if status["save"] else status["state"]
        times.setdefault(doing, []).append((time.perf_counter() - start) * 1000)
    for doing, each in times.items():
        print(
            f"status {how}, while {doing}: median {statistics.median(each):.1f} ms,"
            f" longest {max(each):.1f} ms of {len(each)}"
        )


def time_open_console(console: list[str]) -> None:
    pipe = subprocess.PIPE
    with subprocess.Popen(console, stdin=pipe, stdout=pipe, text=True) as session:

        def ask() -> str:
            assert session.stdin
            assert session.stdout
            print("status --json", file=session.stdin, flush=True)
            return str(session.stdout.readline())

        ask()
        time_status("in an open console", ask)


def time_status_while_saving(console: list[str]) -> None:
    subprocess.run([*console, "policy", "every_steps=1"], check=True, stdout=subprocess.DEVNULL)
    time_open_console(console)
    alone = [*console, "status", "--json"]
    time_status("as a process", lambda: subprocess.check_output(alone, text=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shape", choices=SHAPES, default="tiny")
    parser.add_argument("--seconds", type=float, default=30, help="for each of the two costs")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")

    print(f"{describe_machine()}; shape: {options.shape}")
    with tempfile.TemporaryDirectory(prefix="troupe-benchmark-") as name:
        run = Path(name) / "run"
        shape = replace(SHAPES[options.shape], timed_steps=10)
        command = troupe_command(options.build.resolve() / "troupe", shape, 0, Path(name))
        console = [command[0], "console", str(run)]
        with subprocess.Popen([*command, "train.steps=10000000"], stdout=subprocess.DEVNULL) as job:
            try:
                metrics = run / "metrics.jsonl"
                while not metrics.exists() or metrics.read_text().count("\n") < shape.warmup_steps:
                    if job.poll() is not None:
                        raise SystemExit("the job failed")
                    time.sleep(0.1)
                watching = console_cost(console, metrics, options.seconds)
                steps = round(options.seconds / statistics.median(step_times(metrics)))
                time_status_while_saving(console)
            finally:
                job.kill()
        program = options.build.resolve() / "benchmarks/forensics_cost"
        forensics = forensics_cost(
            program, command[2:], steps + 2 * shape.warmup_steps + 4, shape.warmup_steps
        )

    both = Cost(watching.mean + forensics.mean, math.hypot(watching.error, forensics.error))
    print(f"a watching console costs {watching}\nforensics cost {forensics}\ntogether {both}")


if __name__ == "__main__":
    main()
