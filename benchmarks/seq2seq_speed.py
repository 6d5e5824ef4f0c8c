"""Times Tensor2Tensor's models in troupe and in stock PyTorch, in turn, on the CPU.

Run it from the root, with a Python that has torch: python -m benchmarks.seq2seq_speed

Both sides train the preset, with its dropout and label smoothing, on batches of like lengths from
the same distribution. The speed is the targets that are not padding over the time, after a warm-up.
PyTorch's figure is that of its fastest variant, and a ratio is the median over the rounds.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.contenders import ROOT, VARIANTS, Measurement, Steps, measure_steps
from benchmarks.rounds import Runs, contending, print_markdown, table_row
from benchmarks.seq2seq_cases import CASES
from benchmarks.training_speed import describe_machine


def run(name: str, variant: str, program: Path, data: Path) -> Measurement:
    """Runs troupe if `variant` is empty."""
    case = CASES[name]

    def rate(steps: Steps) -> float:
        timed = steps[case.warmup_steps :]
        milliseconds = sum(step["step_ms"] for step in timed)
        return sum(step["tokens_per_s"] * step["step_ms"] for step in timed) / milliseconds

    with tempfile.TemporaryDirectory(prefix="troupe-benchmark-") as folder:
        metrics = Path(folder) / "metrics.jsonl"
        if variant:
            command = [sys.executable, "-m", "benchmarks.seq2seq_peer", name, variant, str(metrics)]
        else:
            command = [str(program), "train", f"run.dir={folder}", "run.device=cpu"]
            command += [f"model.hparams={name}", f"data.problem={case.problem}", f"data.dir={data}"]
            command += [f"train.steps={case.steps}", "train.eval_steps=1"]
        result = measure_steps(command, {}, metrics, case.steps, rate)
    print(f"{name:17} {variant or 'troupe':13} {result.tokens_per_s:8,.0f}", file=sys.stderr)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    options = parser.parse_args()

    rows = []
    with tempfile.TemporaryDirectory(prefix="troupe-benchmark-") as data:
        for name in options.cases:
            ours: list[Measurement] = []
            theirs: Runs = defaultdict(list)
            for index in range(options.rounds):
                for variant in ["", *(contending(theirs) if index else options.variants)]:
                    runs = theirs[variant] if variant else ours
                    runs.append(run(name, variant, options.troupe.resolve(), Path(data)))
            rows.append(table_row(name, "troupe", {"": ours}, ours))
            rows.append(table_row(name, "stock", theirs, ours))
    print(f"\n{describe_machine()}; rounds: {options.rounds}")
    print_markdown(
        ["Preset", "Trainer", "Targets/s", "troupe's ratio", "Peak MiB", "First step, s"], rows
    )


if __name__ == "__main__":
    main()
