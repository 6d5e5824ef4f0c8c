"""Times `troupe launch` from a killed rank to training again.

Run it from the root: python -m benchmarks.restart_time

Two ranks of this machine train and save. In each round one of them, in turn, is killed. The clock
runs until the restarted job has finished a step and reported it, so it includes that whole step.
With --peer, in a Python that has torch, each round also times a bare torchrun restart: its two
workers import torch, join a gloo group and take one all-reduce, with no model or checkpoint.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.contenders import ROOT, troupe_command
from benchmarks.rounds import spread
from benchmarks.shapes import SHAPES

PEER_WORKER = """
import os, time, torch, torch.distributed as dist
store = dist.FileStore(os.environ["STORE"] + os.environ["TORCHELASTIC_RESTART_COUNT"], 2)
dist.init_process_group("gloo", store=store, rank=int(os.environ["RANK"]), world_size=2)
dist.all_reduce(torch.ones(1))
if dist.get_rank() == 0:
    print("ready", flush=True)
time.sleep(3600)
"""

Job = subprocess.Popen[str]


@contextmanager
def running(command: list[str], folder: Path) -> Iterator[Job]:
    environment = os.environ | {"STORE": str(folder / "store"), "GLOO_SOCKET_IFNAME": "lo"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    ) as job:
        try:
            yield job
        finally:
            job.terminate()
            job.communicate()


def read_until(job: Job, text: str) -> None:
    assert job.stdout
    lines = []
    for line in job.stdout:
        if text in line:
            return
        lines.append(line)
    sys.exit(f"the job ended before it said {text!r}:\n{''.join(lines)}")


def children(parent: int) -> list[int]:
    lists = Path(f"/proc/{parent}/task").glob("*/children")
    return sorted(int(child) for listed in lists for child in listed.read_text().split())


def seconds_after_kill(victim: int, wait: Callable[[], None]) -> float:
    start = time.perf_counter()
    os.kill(victim, signal.SIGKILL)
    wait()
    return time.perf_counter() - start


def time_troupe(job: Job, rank: int) -> float:
    def wait() -> None:
        read_until(job, "resuming from")
        read_until(job, "tokens/s")

    read_until(job, "saved ")
    (mpirun,) = children(job.pid)
    return seconds_after_kill(children(mpirun)[rank], wait)


def time_torchrun(job: Job, rank: int) -> float:
    return seconds_after_kill(children(job.pid)[rank], lambda: read_until(job, "ready"))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shape", choices=SHAPES, default="small")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    options = parser.parse_args()

    ours, theirs = [], []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="troupe-benchmark-")))
        if options.peer:
            (folder / "worker.py").write_text(PEER_WORKER)
            torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
            torchrun += ["--master-addr=127.0.0.1", f"--max-restarts={options.rounds}"]
            peer = stack.enter_context(running([*torchrun, str(folder / "worker.py")], folder))
            read_until(peer, "ready")

        (folder / "cluster.toml").write_text("kind = 'local'\nranks_per_host = 2\n")
        program, _, *settings = troupe_command(options.troupe, SHAPES[options.shape], 0, folder)
        settings += ["train.steps=1000000", "checkpoint.every_steps=2"]
        for index in range(options.rounds):
            with running(
                [program, "launch", str(folder / "cluster.toml"), *settings], folder
            ) as job:
                ours.append(time_troupe(job, index % 2))
            if options.peer:
                theirs.append(time_torchrun(peer, index % 2))
        lines = (folder / "run/metrics.jsonl").read_text().splitlines()

    step_s = statistics.median(json.loads(line)["step_ms"] for line in lines) / 1000
    print(
        f"troupe, to the end of its next step: {spread(ours, unit=' s')};"
        f" a step takes {step_s:.2f} s"
    )
    if theirs:
        ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
        print(f"torchrun, with no model: {spread(theirs, unit=' s')}, or {spread(ratios)} as long")


if __name__ == "__main__":
    main()
