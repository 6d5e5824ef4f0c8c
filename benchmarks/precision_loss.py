"""Compares the validation loss that an 8-bit precision ends on with bf16's, seed by seed.

Run it from the root: python -m benchmarks.precision_loss TEXT [--init-from MODEL]

Without a model it follows examples/tiny-shakespeare.toml from scratch. Both precisions see the same
batches from the same starting weights, and both are evaluated in bf16.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.contenders import ROOT

FINE_TUNING = [
    *("train.steps=40", "train.batch_size=2", "train.seq_len=256", "data.eval_fraction=0.01"),
    *("optimizer.lr=2e-4", "optimizer.warmup_steps=4", "optimizer.schedule=linear"),
]


def final_loss(options: argparse.Namespace, precision: str, seed: int) -> float:
    if options.init_from:
        recipe = [f"model.init_from={options.init_from}", *FINE_TUNING]
    else:
        recipe = [str(ROOT / "examples/tiny-shakespeare.toml")]
    with tempfile.TemporaryDirectory(prefix="troupe-benchmark-") as folder:
        run = Path(folder) / "run"
        settings = [f"run.dir={run}", f"data.train={options.text}", f"run.seed={seed}"]
        settings += [f"train.precision={precision}", *options.set]
        command = [str(options.troupe), "train", *recipe, *settings]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        last_step = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
        return float(last_step["eval_loss"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text", type=Path)
    parser.add_argument("--init-from", type=Path, help="a model to fine-tune")
    parser.add_argument("--precision", choices=["int8", "fp8"], default="int8")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()

    print(f"| Seed | bf16 | {options.precision} | Change |\n|---|---|---|---|")
    changes = []
    for seed in options.seeds:
        wide, narrow = (final_loss(options, p, seed) for p in ("bf16", options.precision))
        changes.append(narrow / wide - 1)
        print(f"| {seed} | {wide:.4f} | {narrow:.4f} | {changes[-1]:+.2%} |", flush=True)
    print(f"| Mean | | | {statistics.mean(changes):+.2%} |")


if __name__ == "__main__":
    main()
