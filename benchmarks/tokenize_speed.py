"""Times `troupe tokenize` and the `tokenizers` library in turn, and prints their ratios.

Run it from the root, with a Python that has tokenizers:
python -m benchmarks.tokenize_speed MODEL_FOLDER...

The text is real and does not repeat: distinct files of code and prose from that Python's
site-packages, or from --corpus, as JSON Lines. Both sides use all cores. troupe is timed as a
process, from its launch until its shards are synced. The library is charged only for loading the
tokenizer and for encode_batch_fast, at the best of its batch sizes: not for starting Python,
reading the text, or fetching and writing the ids. A ratio is the median over the rounds, with the
lowest and the highest. The first round checks that both made the same tokens.

Then troupe alone takes growing inputs, to show its peak resident memory.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from array import array
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import tokenizers

from benchmarks.contenders import ROOT
from benchmarks.rounds import spread
from benchmarks.training_speed import describe_machine

SUFFIXES = {".py", ".h", ".md", ".rst", ".txt"}
# Both sides are fastest on documents of a moderate size.
DOCUMENT_CHARACTERS = 8000
BATCH_SIZES = (64, 1024)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--megabytes", nargs="*", type=float, default=[1, 15])
    parser.add_argument("--memory-megabytes", nargs="*", type=float, default=[10, 400])
    parser.add_argument("--corpus", type=Path, default=sysconfig.get_path("purelib"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    return parser.parse_args()


def read_corpus(folder: Path) -> Iterator[str]:
    files = sorted(file for file in folder.rglob("*") if file.suffix in SUFFIXES)
    random.Random(0).shuffle(files)
    seen = set()
    for file in filter(Path.is_file, files):
        text = file.read_text(errors="replace")
        for at in range(0, len(text), DOCUMENT_CHARACTERS):
            document = text[at : at + DOCUMENT_CHARACTERS]
            if document not in seen:
                seen.add(document)
                yield document


def take(documents: Iterator[str], megabytes: float) -> list[str]:
    taken, size = [], 0
    for document in documents:
        taken.append(document)
        size += len(document.encode())
        if size >= megabytes * 1e6:
            return taken
    sys.exit(f"the corpus has only {size / 1e6:.1f} MB of text")


def write_json_lines(file: Path, documents: list[str]) -> None:
    with file.open("w") as out:
        out.writelines(json.dumps({"text": text}) + "\n" for text in documents)


def run_troupe(program: Path, model: Path, file: Path, out: Path) -> tuple[float, float]:
    """Seconds and peak MiB. GNU time measures it, as a child of Python starts at Python's size."""
    command = ["time", "-f", "%M", program, "tokenize", model, file, "--out", out]
    start = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if result.returncode != 0:
        sys.exit(result.stderr)
    return seconds, int(result.stderr.split()[-1]) / 1024


def run_library(
    model: Path, documents: list[str], batch: int, ids: list[list[int]] | None
) -> float:
    start = time.perf_counter()
    tokenizer = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    seconds = time.perf_counter() - start
    for at in range(0, len(documents), batch):
        start = time.perf_counter()
        encodings = tokenizer.encode_batch_fast(documents[at : at + batch])
        seconds += time.perf_counter() - start
        if ids is not None:
            ids += (encoding.ids for encoding in encodings)
    return seconds


def check_same(folder: Path, expected: list[list[int]]) -> None:
    shards = [shard.read_bytes() for shard in sorted(folder.glob("*.bin"))]
    kind = "H" if shards[0][4] == 1 else "I"
    tokens = array(kind, b"".join(shard[1024:] for shard in shards))
    end = tokens[-1]
    wanted = array(kind)
    framed = all(ids[-1:] == [end] for ids in expected)
    for ids in expected:
        wanted.extend(ids if framed else [*ids, end])
    if tokens != wanted:
        sys.exit("troupe and tokenizers made different tokens")


def race(model: Path, documents: list[str], file: Path, options: argparse.Namespace) -> str:
    ours, theirs = [], []
    batches = list(BATCH_SIZES)
    for index in range(options.rounds):
        with tempfile.TemporaryDirectory(dir=file.parent) as out:
            ours.append(run_troupe(options.troupe, model, file, Path(out))[0])
            ids: list[list[int]] = []
            seconds = {
                batch: run_library(model, documents, batch, None if index or ids else ids)
                for batch in batches
            }
            if index == 0:
                check_same(Path(out), ids)
        batches = [min(seconds, key=seconds.__getitem__)]
        theirs.append(seconds[batches[0]])
    ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
    summary = spread(ratios, "{:.1f}")
    return f"{statistics.median(ours):.2f} | {statistics.median(theirs):.2f} | {summary}"


def show_memory(documents: list[str], folder: Path, options: argparse.Namespace) -> None:
    print("\n| Input | MB | " + " | ".join(f"{m.name}, MiB" for m in options.models) + " |")
    print("|---" * (2 + len(options.models)) + "|")
    for kind in ("JSON Lines", "One line of text", "One JSON line"):
        for megabytes in options.memory_megabytes:
            # The number makes new words in each repeat.
            texts = take((f"{text} w{i}x " for i, text in enumerate(cycle(documents))), megabytes)
            file = folder / ("line.txt" if kind == "One line of text" else "lines.jsonl")
            if file.suffix == ".txt":
                file.write_text("".join(texts).replace("\n", " "))
            else:
                write_json_lines(file, texts if kind == "JSON Lines" else ["".join(texts)])
            peaks = []
            for model in options.models:
                with tempfile.TemporaryDirectory(dir=folder) as out:
                    peaks.append(f"{run_troupe(options.troupe, model, file, Path(out))[1]:.0f}")
            print(f"| {kind} | {megabytes:g} | {' | '.join(peaks)} |", flush=True)


def main() -> None:
    options = parse_arguments()
    corpus = take(read_corpus(options.corpus), max(options.megabytes, default=10))
    print(f"{describe_machine()}; tokenizers {tokenizers.__version__}; rounds: {options.rounds}\n")
    print("| Tokenizer | MB | troupe, s | tokenizers, s | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="troupe-benchmark-") as name:
        file = Path(name) / "corpus.jsonl"
        for megabytes in options.megabytes:
            documents = take(iter(corpus), megabytes)
            write_json_lines(file, documents)
            for model in options.models:
                row = race(model, documents, file, options)
                print(f"| {model.name} | {megabytes:g} | {row} |", flush=True)
        if options.memory_megabytes:
            show_memory(corpus, Path(name), options)


if __name__ == "__main__":
    main()
