"""Times the fine-tuning of published models in troupe and in PyTorch with transformers, on the CPU.

Run it from the root, with a Python that has both: python -m benchmarks.finetune_speed [--quick]

Each step of either side takes the same examples, with the model's own dropout, AdamW and clipping.
PyTorch has fused AdamW and pads a batch to its longest example, as transformers' collators do. It
runs in fp32 and under bf16 autocast in the first round, and in the faster of the two after that.
A run's speed is that of its median step after the first, and counts no padding. A ratio is the
median over the rounds, with the lowest and the highest.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers

from benchmarks.contenders import ROOT, measure_steps
from benchmarks.rounds import spread
from benchmarks.training_speed import describe_machine
from tests.hub import examples as data
from tests.reference.gpt2 import AdamWSettings, ClippedAdamW

MODELS = ("gpt2", "SmolLM2-135M-Instruct", "t5-small")
LEARNING_RATE = 1e-5


@dataclass(frozen=True)
class Work:
    """One batch, which is all of the data."""

    folder: Path
    file: Path
    examples: list[data.Example]
    has_encoder: bool
    rows: int
    length: int

    @property
    def tokens(self) -> int:
        return sum(len(e.ids) + (len(e.labels) if self.has_encoder else -1) for e in self.examples)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    models = os.environ.get("TROUPE_MODELS", ROOT / ".cache/models")
    parser.add_argument("--folder", type=Path, default=models, help="holds the models' folders")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--precisions", nargs="+", choices=("bf16", "fp32"))
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--quick", action="store_true", help="half the batch, fewer steps, bf16")
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    options = parser.parse_args()
    options.rounds = options.rounds or (2 if options.quick else 3)
    options.precisions = options.precisions or (["bf16"] if options.quick else ["bf16", "fp32"])
    options.steps = 3 if options.quick else 6
    for path in (options.troupe, *(options.folder / name for name in options.models)):
        if not path.exists():
            parser.error(f"there is no {path}; run scripts/setup --dev and build")
    return options


def make_work(folder: Path, scratch: Path, scale: int) -> Work:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if folder.name == "gpt2":
        file, rows = scratch / "book.txt", 2 * scale
        return Work(folder, file, data.write_windows(file, tokenizer, rows, 256), False, rows, 256)
    if folder.name == "t5-small":
        file, rows = scratch / "pairs.tsv", 8 * scale
        return Work(folder, file, data.write_pairs(file, tokenizer, rows, 8), True, rows, 512)
    file = scratch / "chats.jsonl"
    chats = data.write_chats(file, tokenizer, 4 * scale, 8)
    return Work(folder, file, chats, False, 1, sum(len(chat.ids) for chat in chats))


def time_troupe(program: Path, work: Work, steps: int) -> float:
    with tempfile.TemporaryDirectory(prefix="troupe-benchmark-") as run:
        values = {
            "run.dir": run,
            "run.device": "cpu",
            "model.init_from": work.folder.resolve(),
            "data.train": work.file,
            "train.steps": steps,
            "train.batch_size": work.rows,
            "train.seq_len": work.length,
            "optimizer.name": "adamw",
            "optimizer.lr": LEARNING_RATE,
            "optimizer.schedule": "constant",
        }
        return measure_steps(
            [str(program.resolve()), "train", *(f"{k}={v}" for k, v in values.items())],
            {},
            Path(run, "metrics.jsonl"),
            steps,
            lambda lines: 1000 * work.tokens / statistics.median(x["step_ms"] for x in lines[1:]),
        ).tokens_per_s


def time_pytorch(work: Work, precision: str, steps: int) -> float:
    kind = "AutoModelForSeq2SeqLM" if work.has_encoder else "AutoModelForCausalLM"
    model = getattr(transformers, kind).from_pretrained(work.folder, dtype=torch.float32).train()
    optimizer = ClippedAdamW(model, AdamWSettings(LEARNING_RATE))
    batch = data.collate(work.examples, work.has_encoder)
    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = model(**batch, use_cache=False).loss
        loss.backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    return work.tokens / statistics.median(seconds[1:])


def race(work: Work, options: argparse.Namespace) -> str:
    """A row of the table."""
    ours, theirs, precisions = [], [], options.precisions
    for _ in range(options.rounds):
        ours.append(time_troupe(options.troupe, work, options.steps))
        speeds = {name: time_pytorch(work, name, options.steps) for name in precisions}
        best = max(speeds, key=lambda name: speeds[name])
        theirs.append(speeds[best])
        precisions = [best]
        peers = ", ".join(f"{name} {speed:,.0f}" for name, speed in speeds.items())
        print(f"{work.folder.name}: troupe {ours[-1]:,.0f}, PyTorch {peers}", file=sys.stderr)
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    cells = [
        work.folder.name,
        f"{len(work.examples)}, {work.tokens:,}",
        f"{statistics.median(ours):,.0f}",
        f"{statistics.median(theirs):,.0f} ({best})",
        spread(ratios),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    options = parse_arguments()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory(prefix="troupe-benchmark-") as scratch:
        scale = 1 if options.quick else 2
        works = [make_work(options.folder / name, Path(scratch), scale) for name in options.models]
        rows = [race(work, options) for work in works]
    print(
        f"\n{describe_machine()}; PyTorch {torch.__version__}, transformers"
        f" {transformers.__version__}; rounds: {options.rounds}\n"
    )
    print("| Model | Examples and tokens a step | troupe, tokens/s | PyTorch | troupe's ratio |")
    print("|---|---|---|---|---|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
