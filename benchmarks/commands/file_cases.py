"""The commands on a run's folder: ckpt, dumps, console, and a long run's resume."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.commands.inputs import TOY, Inputs
from benchmarks.commands.model_cases import next_step
from benchmarks.commands.race import Case, Library, Race, Timer, cat, process

TABLE = "embedding/tokens"


def checkpoint_cases(inputs: Inputs, peer: Library) -> list[Case]:
    out = inputs.out

    def ckpt(*words: object, before: Callable[[], object] = lambda: None) -> Timer:
        return process(inputs.troupe, "ckpt", *words, before=before)

    def both(run: Path) -> list[Path]:
        return [run / "checkpoint_1", run / "checkpoint_2"]

    def reads(command: str, run_of: Callable[[int], Path], *more: str) -> Callable[[int], Race]:
        def make(size: int) -> Race:
            folders = both(run_of(size))[0 if command == "diff" else 1 :]
            return Race(ckpt(command, *folders, *more), peer.call(command, *folders, *more))

        return make

    def average(millions: int) -> Race:
        def theirs() -> float:
            inputs.clear()
            return peer.call("average", out, *folders)()

        folders = both(inputs.large_run(millions))
        return Race(ckpt("average", "--to", out, *folders, before=inputs.clear), theirs)

    def merge(layers: int) -> Race:
        def theirs() -> float:
            copy()
            return peer.call("merge", *prefixes)()

        def copy() -> None:
            inputs.linked(inputs.deep_run(layers) / "checkpoint_2")()
            # A run's checkpoint would be refused.
            for other in set(out.iterdir()) - set(out.glob("ckpt.*")):
                other.unlink()

        prefixes = [out / "merged", out / "ckpt"]
        return Race(ckpt("merge", "--to", *prefixes, before=copy), theirs)

    def changes(*words: object) -> Callable[[int], Race]:
        return lambda count: Race(ckpt(*words, before=inputs.linked(inputs.long_run(count))))

    def resume(count: int) -> Race:
        return Race(next_step(inputs.train(out, {}), out, inputs.linked(inputs.long_run(count))))

    def listing(count: int) -> Race:
        return Race(ckpt("ls", inputs.long_run(count)), cat(inputs.long_run(count)))

    def status(count: int) -> Race:
        return Race(process(inputs.troupe, "console", inputs.long_run(count), "status"))

    large = (inputs.millions, "M weights")
    deep = (inputs.tenfold(10, 30), "layers")
    long = (inputs.tenfold(10, 50), "hundred steps and checkpoints")
    return [
        Case("ckpt show", reads("show", inputs.deep_run), peer, *deep),
        Case("ckpt tree", reads("tree", inputs.deep_run), peer, *deep),
        Case("ckpt diff, many tensors", reads("diff", inputs.deep_run), peer, *deep),
        Case("ckpt merge", merge, peer, *deep),
        Case("ckpt cat", reads("cat", inputs.large_run, "blocks/0/qkv/weight"), peer, *large),
        Case("ckpt cat --raw", reads("cat", inputs.large_run, TABLE, "--raw"), peer, *large),
        Case("ckpt verify", reads("verify", inputs.large_run), peer, *large),
        Case("ckpt diff", reads("diff", inputs.large_run), peer, *large),
        Case("ckpt average", average, peer, *large),
        Case("ckpt ls", listing, "cat", *long),
        Case("ckpt pin", changes("pin", out / "checkpoint_100"), "", *long),
        Case("ckpt unpin", changes("unpin", out / "checkpoint_100"), "", *long),
        Case("ckpt rm", changes("rm", out / "checkpoint_100"), "", *long),
        Case("ckpt rewind, to the first", changes("rewind", out, 100), "", *long),
        Case("train, from a long run to its next step", resume, "", *long),
        Case("console status, a stopped run", status, "", *long),
    ]


def dump_cases(inputs: Inputs, peer: Library) -> list[Case]:
    def deep(layers: int) -> Path:
        return inputs.deep_run(layers) / "dumps/step_2"

    def large(sequences: int) -> Path:
        sizes = {"model.layers": 2, "train.seq_len": 256, "train.batch_size": sequences}
        watch = {"debug.watch": "blocks/*", "debug.watch_every": 1, "debug.max_dump_mb": 2000}
        run = inputs.trained(f"dumped-{sequences}", sizes | watch | {"train.steps": 1})
        return run / "dumps/step_1"

    def many(count: int) -> Race:
        watch = {"debug.watch": "loss", "debug.watch_every": 1, "train.steps": count}
        run = inputs.trained(f"dumps-{count}", TOY | watch)
        return Race(process(inputs.troupe, "dumps", "show", run))

    def reads(command: str, root: Callable[[int], Path], *key: str) -> Callable[[int], Race]:
        return lambda size: Race(
            process(inputs.troupe, "dumps", command, root(size), *key),
            peer.call("dumps_" + command.replace("-", "_"), root(size), *key),
        )

    layers, sequences = inputs.tenfold(10, 30), inputs.tenfold(3, 10)
    return [
        Case("dumps show, many tensors", reads("show", deep), peer, layers, "layers"),
        Case("dumps cat", reads("cat", deep, "rank_0/blocks/0/qkv"), peer, layers, "layers"),
        Case("dumps show, large tensors", reads("show", large), peer, sequences, "sequences"),
        Case("dumps first-bad", reads("first-bad", large), peer, sequences, "sequences"),
        Case("dumps show, the last of many", many, "", inputs.tenfold(20, 100), "dumps"),
    ]


def live_status(inputs: Inputs) -> float:
    inputs.clear()
    command = inputs.train(inputs.out, {"train.steps": 10**6})
    quiet = subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet) as job:
        metrics = inputs.out / "metrics.jsonl"
        while job.poll() is None and not (metrics.exists() and metrics.stat().st_size):
            time.sleep(0.01)
        try:
            return process(inputs.troupe, "console", inputs.out, "status")()
        finally:
            job.kill()


def file_cases(inputs: Inputs, peer: Library) -> list[Case]:
    return [
        *checkpoint_cases(inputs, peer),
        *dump_cases(inputs, peer),
        Case("console status, training on all cores", lambda _: Race(lambda: live_status(inputs))),
        Case("list", lambda _: Race(process(inputs.troupe, "list", "hparams"))),
    ]
