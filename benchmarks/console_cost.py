"""Measures what a watching console costs a CPU run, and how soon `status` answers.

Run it from the root: python -m benchmarks.console_cost

One job trains while a `watch` console comes and goes, so that a machine's drift hits both sides
alike. A round is a spell without it, two with it and one without. A spell's speed is its steps over
their total time, as a median would hide the few steps that a console disturbs. NaN forensics are
on throughout. Then `status` is timed, in an open console and as a whole process, while the job
saves every step.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from benchmarks.contenders import ROOT, troupe_command
from benchmarks.shapes import SHAPES
from benchmarks.training_speed import describe_machine

SETTLING_S = 0.3


def spell(metrics: Path, seconds: float) -> float:
    """Steps a second, over the steps that are reported in so many seconds."""
    time.sleep(SETTLING_S)
    start = metrics.stat().st_size
    time.sleep(seconds)
    lines = metrics.read_text()[start:].split("\n")[1:-1]
    if not lines:
        raise SystemExit("a spell saw no whole step; give more --seconds")
    return 1000 / statistics.fmean(float(json.loads(line)["step_ms"]) for line in lines)


def round_ratio(console: list[str], metrics: Path, seconds: float) -> float:
    alone = spell(metrics, seconds)
    with subprocess.Popen([*console, "watch"], stdout=subprocess.DEVNULL) as watcher:
        watched = spell(metrics, seconds) + spell(metrics, seconds)
        if watcher.poll() is not None:
            raise SystemExit("the console left early")
        watcher.terminate()
    return watched / (alone + spell(metrics, seconds))


def time_status(how: str, ask: Callable[[], str]) -> None:
    times: dict[str, list[float]] = {}
    for _ in range(200):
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


def measure(console: list[str], metrics: Path, rounds: int, seconds: float) -> None:
    ratios = [round_ratio(console, metrics, seconds) for _ in range(rounds)]
    error = statistics.stdev(ratios) / rounds**0.5
    print(f"speed watched / alone: {statistics.fmean(ratios):.4f}, standard error {error:.4f}")
    subprocess.run([*console, "policy", "every_steps=1"], check=True, stdout=subprocess.DEVNULL)
    time_open_console(console)
    alone = [*console, "status", "--json"]
    time_status("as a process", lambda: subprocess.check_output(alone, text=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shape", choices=SHAPES, default="tiny")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=2, help="of each spell")
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")

    print(f"{describe_machine()}; shape: {options.shape}; rounds: {options.rounds}")
    with tempfile.TemporaryDirectory(prefix="troupe-benchmark-") as name:
        run = Path(name) / "run"
        shape = replace(SHAPES[options.shape], timed_steps=10)
        command = troupe_command(options.troupe.resolve(), shape, 0, Path(name))
        console = [command[0], "console", str(run)]
        with subprocess.Popen([*command, "train.steps=10000000"], stdout=subprocess.DEVNULL) as job:
            try:
                metrics = run / "metrics.jsonl"
                while not metrics.exists() or metrics.read_text().count("\n") < shape.warmup_steps:
                    if job.poll() is not None:
                        raise SystemExit("the job failed")
                    time.sleep(0.1)
                measure(console, metrics, options.rounds, options.seconds)
            finally:
                job.kill()


if __name__ == "__main__":
    main()
