"""The files, models and runs that the cases read. Each is made when it is first asked for."""

import json
import os
import shutil
import sysconfig
from collections.abc import Callable
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path

from benchmarks.commands.race import cat, run
from benchmarks.tokenize_speed import read_corpus, take, write_json_lines

Settings = dict[str, object]

# So small that thousands of steps take a second.
TOY: Settings = {
    "model.layers": 1,
    "model.width": 8,
    "model.heads": 1,
    "train.seq_len": 4,
    "train.batch_size": 1,
    "run.threads": 1,
}


def gpt2_of(millions: int) -> Settings:
    """A GPT-2 of about that many parameters, with a step so short that only its update counts."""
    width = round((millions * 1e6 / 200) ** 0.5 / 8) * 8
    sizes = {"layers": 12, "width": width, "heads": 4, "vocab": 56 * width + 1, "context": 64}
    return {f"model.{name}": size for name, size in sizes.items()} | {
        "train.seq_len": 8,
        "train.batch_size": 1,
    }


class Inputs:
    def __init__(self, troupe: Path, models: Path, folder: Path, quick: bool) -> None:
        self.troupe, self.models, self.folder = troupe.resolve(), models.resolve(), folder.resolve()
        self.quick = quick
        self.folder.mkdir(exist_ok=True)
        self.out = self.folder / "out"
        self.millions = self.tenfold(3, 12)

    def tenfold(self, quick: int, full: int) -> tuple[int, int]:
        return self.pair(quick, full, 10)

    def pair(self, quick: int, full: int, factor: int) -> tuple[int, int]:
        small = quick if self.quick else full
        return small, factor * small

    def model(self, name: str) -> Path:
        """Brings it into the page cache."""
        cat(self.models / name)()
        return self.models / name

    def clear(self) -> None:
        """Removes `out`, where commands write."""
        shutil.rmtree(self.out, ignore_errors=True)

    def linked(self, source: Path) -> Callable[[], object]:
        """Makes `out` a copy of `source` that shares the large files, which nothing rewrites."""

        def copy(old: str, new: str) -> None:
            (os.link if ".data-" in old else shutil.copy)(old, new)

        def make() -> None:
            self.clear()
            shutil.copytree(source, self.out, copy_function=copy)

        return make

    def once(self, name: str, make: Callable[[Path], object]) -> Path:
        path, done = self.folder / name, self.folder / f".{name}"
        if not done.exists():
            shutil.rmtree(path, ignore_errors=True)
            make(path)
            done.touch()
        return path

    @cached_property
    def _documents(self) -> list[str]:
        return take(read_corpus(Path(sysconfig.get_path("purelib")) / "transformers"), 20)

    def documents(self, megabytes: float) -> list[str]:
        """Real text, which repeats only beyond 20 MB."""
        return take(cycle(self._documents), megabytes)

    def lines(self, count: int, length: int) -> list[str]:
        flat = (" ".join(document.split()) for document in cycle(self._documents))
        pieces = (text[at : at + length] for text in flat for at in range(0, len(text), length))
        return list(islice((piece for piece in pieces if len(piece) == length), count))

    def json_lines(self, megabytes: int) -> Path:
        return self.once(
            f"{megabytes}.jsonl", lambda path: write_json_lines(path, self.documents(megabytes))
        )

    def line(self, characters: int) -> Path:
        """One line of ASCII."""

        def write(path: Path) -> None:
            text = " ".join(" ".join(self.documents(2 * characters / 1e6)).split())
            path.write_bytes(text.encode("ascii", "ignore")[:characters])

        return self.once(f"line-{characters}.txt", write)

    def small_files(self, count: int) -> Path:
        def write(folder: Path) -> None:
            folder.mkdir()
            for index, text in enumerate(self.lines(count, 400)):
                (folder / f"{index:06}.txt").write_text(text)

        return self.once(f"files-{count}", write)

    def pairs(self, count: int) -> Path:
        def write(path: Path) -> None:
            pairs = ({"prompt": x[:100], "completion": x[100:]} for x in self.lines(count, 200))
            path.write_text("".join(json.dumps(pair) + "\n" for pair in pairs))

        return self.once(f"pairs-{count}.jsonl", write)

    def train(self, folder: Path, settings: Settings) -> list[object]:
        """The command."""
        values = {
            "run.dir": folder,
            "run.device": "cpu",
            "data.train": self.line(10_000),
        } | settings
        return [self.troupe, "train", *(f"{key}={value}" for key, value in values.items())]

    def trained(self, name: str, settings: Settings) -> Path:
        return self.once(name, lambda folder: run(*self.train(folder, settings)))

    def large_run(self, millions: int) -> Path:
        """With checkpoints at the steps 1 and 2 of 1,000."""
        length = {"train.steps": 1000, "train.stop_at": 2, "checkpoint.every_steps": 1}
        return self.trained(f"large-{millions}", gpt2_of(millions) | length)

    def long_run(self, checkpoints: int) -> Path:
        """With 100 steps for each checkpoint, and more to go."""
        policy = {"checkpoint.every_steps": 100, "checkpoint.keep": 10_000}
        length = {"train.steps": 10**7, "train.stop_at": 100 * checkpoints}
        return self.trained(f"long-{checkpoints}", TOY | policy | length)

    def deep_run(self, layers: int) -> Path:
        """With two checkpoints and a dump, of many small tensors."""
        settings = {"train.steps": 2, "checkpoint.every_steps": 1, "model.layers": layers}
        watch = {"debug.watch": "*", "debug.watch_every": 2}
        return self.trained(f"deep-{layers}", TOY | settings | watch)

    def exported(self, source: Path) -> Path:
        return self.once(f"{source.name}-hub", lambda to: run(self.troupe, "export", source, to))
