"""`troupe tokenize` with the tokenizers library, which is not charged for writing the ids."""

import json
from pathlib import Path

import tokenizers

from benchmarks.commands.race import serve

BATCH = 1024


def encode(model: str, name: str) -> None:
    tokenizer = tokenizers.Tokenizer.from_file(f"{model}/tokenizer.json")
    path = Path(name)
    if path.suffix == ".jsonl":
        texts = [json.loads(line)["text"] for line in path.read_text().splitlines()]
    else:
        texts = [file.read_text() for file in (path.iterdir() if path.is_dir() else [path])]
    for at in range(0, len(texts), BATCH):
        tokenizer.encode_batch_fast(texts[at : at + BATCH])


if __name__ == "__main__":
    serve(globals())
