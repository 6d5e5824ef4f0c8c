"""What a case is, and how either side of it is timed."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from benchmarks.contenders import ROOT

Timer = Callable[[], float]
"""Does the job once, and returns its seconds."""


@dataclass(frozen=True)
class Race:
    ours: Timer
    theirs: Timer | None = None


def run(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    return result.stdout


def process(*command: object, before: Callable[[], object] = lambda: None) -> Timer:
    """`before` is not timed. The output is thrown away."""

    def timer() -> float:
        before()
        start = time.perf_counter()
        run("sh", "-c", 'exec "$@" > /dev/null', "sh", *command)
        return time.perf_counter() - start

    return timer


def cat(*places: Path) -> Timer:
    return process("find", "-L", *places, "-type", "f", "-exec", "cat", "{}", "+")


class Library:
    """A peer's process, which runs the functions of this package's NAME_peer.py on request."""

    def __init__(self, name: str, python: str | None) -> None:
        self.name, self.python = name, python
        self.start_up = 0.0
        self.answer: Any = None
        self._process: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.communicate()

    def call(self, function: str, *arguments: object) -> Timer:
        """The function's result becomes `answer`."""

        def timer() -> float:
            peer = self._process or self._start()
            print(json.dumps([function, *arguments], default=str), file=peer.stdin, flush=True)
            seconds, self.answer = json.loads(self._line(peer))
            return float(seconds)

        return timer

    def _start(self) -> subprocess.Popen[str]:
        start = time.perf_counter()
        self._process = subprocess.Popen(
            [str(self.python), "-m", f"{__package__}.{self.name.lower()}_peer"],
            cwd=ROOT,
            env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._line(self._process)
        self.start_up = time.perf_counter() - start
        return self._process

    def _line(self, peer: subprocess.Popen[str]) -> str:
        assert peer.stdout
        return str(peer.stdout.readline()) or sys.exit(f"{self.name} failed")


def serve(functions: dict[str, Any]) -> None:
    """The other end of a Library."""
    print("ready", flush=True)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        start = time.perf_counter()
        answer = functions[name](*arguments)
        print(json.dumps([time.perf_counter() - start, answer]), flush=True)
    os._exit(0)


def sync(folder: str) -> None:
    for file in Path(folder).iterdir():
        with file.open("rb") as opened:
            os.fsync(opened.fileno())


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable[[int], Race]
    peer: Library | str = ""
    sizes: tuple[int, ...] = (1,)
    unit: str = ""
