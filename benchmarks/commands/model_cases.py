"""The commands that load a model: evaluation, generation, start-up, import and export."""

import json
import math
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.commands.inputs import Inputs, Settings, gpt2_of
from benchmarks.commands.race import Case, Library, Race, Timer, process, run

ODD_LLAMA: Settings = {
    "model.name": "llama",
    "model.layers": 3,
    "model.width": 330,
    "model.heads": 5,
    "model.kv_heads": 1,
    "model.ffn": 907,
    "model.context": 4096,
    "train.seq_len": 8,
    "train.batch_size": 1,
    "train.steps": 1,
}


def next_step(command: list[object], folder: Path, before: Callable[[], object]) -> Timer:
    """From the launch until the run in `folder` has recorded one more step."""
    metrics = folder / "metrics.jsonl"

    def size() -> int:
        return metrics.stat().st_size if metrics.exists() else 0

    def timer() -> float:
        before()
        old, start = size(), time.perf_counter()
        quiet = subprocess.DEVNULL
        with subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet) as job:
            while size() <= old:
                if job.poll() is not None and size() <= old:
                    sys.exit(f"{' '.join(map(str, command))} took no step")
                time.sleep(0.002)
            seconds = time.perf_counter() - start
            job.kill()
        return seconds

    return timer


def evaluation_cases(inputs: Inputs, peer: Library) -> list[Case]:
    def race(model: Path, text: Path, length: int, precision: str) -> Race:
        settings = [f"data.eval={text}", f"train.seq_len={length}", f"train.precision={precision}"]
        score: dict[str, float] = {}

        def ours() -> float:
            start = time.perf_counter()
            printed = run(inputs.troupe, "eval", model, "run.device=cpu", *settings, "--json")
            score.update(json.loads(printed))
            return time.perf_counter() - start

        def theirs() -> float:
            seconds = peer.call("evaluate", model, text, length, precision, score["tokens"])()
            if not math.isclose(peer.answer, score["loss"], rel_tol=0.01):
                sys.exit(f"the loss of {model} is {score['loss']}, and the peer's {peer.answer}")
            return seconds

        return Race(ours, theirs)

    def gpt2(kilobytes: int) -> Race:
        return race(inputs.model("gpt2"), inputs.line(1000 * kilobytes), 1024, "fp32")

    def odd(length: int) -> Race:
        model = inputs.exported(inputs.trained("odd", ODD_LLAMA))
        return race(model, inputs.line(8193), length, "bf16")

    return [
        Case("eval, GPT-2 in fp32", gpt2, peer, inputs.pair(1, 4, 4), "kB"),
        Case("eval, width 330 in bf16, 8,192 tokens", odd, peer, (512, 4096), "long"),
    ]


def generation_cases(inputs: Inputs, peer: Library) -> list[Case]:
    def race(model: str, count: int, length: int, tokens: int, beams: int, top_p: float) -> Race:
        """`count` prompts of `length` characters."""
        prompts = inputs.once(
            f"prompts-{count}-{length}.txt",
            lambda path: path.write_text("\n".join(inputs.lines(count, length))),
        )
        folder = inputs.model(model)
        flags = [f"--max-tokens={tokens}", f"--beams={beams}", f"--prompts={prompts}"]
        flags += [f"--top-p={top_p}"] if top_p < 1 else []
        return Race(
            process(inputs.troupe, "generate", folder, "run.device=cpu", *flags),
            peer.call("generate", folder, prompts, tokens, beams, top_p),
        )

    def case(name: str, make: Callable[[int], Race], sizes: tuple[int, int], unit: str) -> Case:
        return Case(f"generate, {name}", make, peer, sizes, unit)

    smollm, tokens = "SmolLM2-135M-Instruct", 12 if inputs.quick else 32
    return [
        case("GPT-2", lambda n: race("gpt2", 1, 80, n, 1, 1), inputs.pair(8, 32, 4), "tokens"),
        case(
            "SmolLM2, a long prompt",
            lambda n: race(smollm, 1, 100 * n, 4, 1, 1),
            inputs.pair(6, 15, 4),
            "hundred characters",
        ),
        case("GPT-2, beams", lambda n: race("gpt2", 1, 300, tokens, n, 1), (2, 8), "beams"),
        case("T5, beams", lambda n: race("t5-small", 2, 300, tokens, n, 1), (2, 8), "beams"),
        case(
            "GPT-2, top-p",
            lambda n: race("gpt2", n, 40, tokens, 1, 0.9),
            inputs.pair(4, 8, 8),
            "prompts",
        ),
    ]


def start_cases(inputs: Inputs, peer: Library) -> list[Case]:
    out = inputs.out

    def hub(millions: int) -> Path:
        return inputs.exported(inputs.large_run(millions))

    def anew(millions: int) -> Race:
        ours = next_step(inputs.train(out, gpt2_of(millions)), out, inputs.clear)
        return Race(ours, peer.call("begin", hub(millions), False))

    def imported(millions: int) -> Race:
        settings = {"model.init_from": hub(millions), "train.seq_len": 8, "train.batch_size": 1}
        ours = next_step(inputs.train(out, settings), out, inputs.clear)
        return Race(ours, peer.call("begin", hub(millions), True))

    def resumed(millions: int) -> Race:
        def theirs() -> float:
            save = peer.call("save", hub(millions), inputs.folder / f"{millions}.pt")
            saved = inputs.once(f"{millions}.pt", lambda _: save())
            return peer.call("resume", hub(millions), saved)()

        restore = inputs.linked(inputs.large_run(millions))
        return Race(next_step(inputs.train(out, {}), out, restore), theirs)

    def export(dtype: str, millions: int) -> Race:
        def theirs() -> float:
            inputs.clear()
            return peer.call("export", hub(millions), out, dtype)()

        command = [inputs.troupe, "export", inputs.large_run(millions), out, "--dtype", dtype]
        return Race(process(*command, before=inputs.clear), theirs)

    makers: dict[str, Callable[[int], Race]] = {
        "train, to step 1": anew,
        "train, from an import to step 1": imported,
        "train, from a checkpoint to the next step": resumed,
        "export, fp32": partial(export, "fp32"),
        "export, bf16": partial(export, "bf16"),
    }
    return [Case(name, make, peer, inputs.millions, "M weights") for name, make in makers.items()]


def model_cases(inputs: Inputs, peer: Library) -> list[Case]:
    return (
        evaluation_cases(inputs, peer) + generation_cases(inputs, peer) + start_cases(inputs, peer)
    )
