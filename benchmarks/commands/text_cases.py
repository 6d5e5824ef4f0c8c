"""The commands that read a user's text: tokenize, datagen, and a launch that finds it tokenized."""

import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.commands.inputs import TOY, Inputs
from benchmarks.commands.model_cases import next_step
from benchmarks.commands.race import Case, Library, Race, cat, process, run

# troupe trusts the times of files that have not changed for this long.
SETTLING_SECONDS = 3


def text_cases(inputs: Inputs, tokenizers: Library, tensorflow: Library) -> list[Case]:
    out = inputs.out

    def tokenize(model: str, text: Callable[[int], Path], *to: object) -> Callable[[int], Race]:
        folder = inputs.models / model
        return lambda size: Race(
            process(inputs.troupe, "tokenize", folder, text(size), *to, before=inputs.clear),
            tokenizers.call("encode", folder, text(size)),
        )

    def line(megabytes: int) -> Path:
        return inputs.line(megabytes * 10**6)

    def datagen(count: int) -> Race:
        def theirs() -> float:
            inputs.clear()
            return tensorflow.call("write_records", inputs.pairs(count), out)()

        command = ["datagen", "text_to_text", out, f"data.train={inputs.pairs(count)}"]
        return Race(process(inputs.troupe, *command, before=inputs.clear), theirs)

    def drawn(_: int) -> Race:
        command = ["datagen", "algorithmic_multiplication_decimal40", out]
        return Race(process(inputs.troupe, *command, before=inputs.clear))

    def relaunch(data: Callable[[int], Path]) -> Callable[[int], Race]:
        def make(size: int) -> Race:
            text = data(size)
            cache = inputs.folder / f"{text.name}-cache"
            settings = {"data.train": text, "data.dir": cache, "train.seq_len": 128}
            command = inputs.train(out, TOY | settings | {"data.tokenizer": inputs.models / "gpt2"})

            def fill(_: Path) -> None:
                time.sleep(max(0, text.stat().st_ctime + SETTLING_SECONDS - time.time()))
                inputs.clear()
                run(*command, "train.steps=1")

            inputs.once(cache.name, fill)
            return Race(next_step(command, out, inputs.clear), cat(text))

        return make

    megabytes, files, pairs = (1, 10), inputs.tenfold(1000, 5000), inputs.tenfold(2000, 10_000)
    shards = ("--out", out)
    return [
        *(
            Case(f"tokenize, {name}", make, tokenizers, sizes, unit)
            for name, make, sizes, unit in (
                ("GPT-2", tokenize("gpt2", inputs.json_lines, *shards), megabytes, "MB"),
                ("T5", tokenize("t5-small", inputs.json_lines, *shards), megabytes, "MB"),
                ("--ids", tokenize("gpt2", inputs.json_lines, "--ids"), megabytes, "MB"),
                ("one line", tokenize("gpt2", line, *shards), (1, 3 if inputs.quick else 10), "MB"),
                ("small files", tokenize("gpt2", inputs.small_files, *shards), files, "files"),
            )
        ),
        Case("datagen, pairs", datagen, tensorflow, pairs, "pairs"),
        Case("datagen, a built-in problem", drawn),
        Case("train again, text", relaunch(inputs.json_lines), "cat", inputs.tenfold(10, 50), "MB"),
        Case("train again, small files", relaunch(inputs.small_files), "cat", files, "files"),
        Case("train again, examples", relaunch(inputs.pairs), "cat", pairs, "pairs"),
    ]
