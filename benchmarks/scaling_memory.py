"""Trains and saves a model of a billion parameters on four ranks, and reports their peak memory.

Run it from the root: python -m benchmarks.scaling_memory

The model is GPT-2 with 33 layers of width 1,536, under parallel.shard=full. The peak is the largest
resident set of any rank, from start to exit. A rank's share is a quarter of 16 bytes a parameter:
weights, gradients and Adam's two moments in fp32. It needs 20 GiB of memory, and 12 GiB in TMPDIR.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.contenders import ROOT, measure, troupe_command
from benchmarks.scaling import MPIRUN
from benchmarks.shapes import Shape

RANKS = 4
BYTES_PER_PARAMETER = 16
MIB = 2**20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--layers", type=int, default=33)
    parser.add_argument("--width", type=int, default=1536)
    parser.add_argument("--vocab", type=int, default=50257)
    parser.add_argument("--length", type=int, default=64, help="of each rank's one sequence")
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for troupe")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    sizes = options.layers, options.width, options.width // 64, options.vocab, 1024
    shape = Shape(*sizes, batch=RANKS, length=options.length, warmup_steps=1, timed_steps=1)
    with tempfile.TemporaryDirectory(prefix="troupe-benchmark-") as name:
        folder = Path(name)
        program = options.troupe.resolve()
        command = [*troupe_command(program, shape, 1, folder), "parallel.shard=full", *options.set]
        dry_run = [*command, "--dry-run", "--json", f"--ranks={RANKS}"]
        planned = subprocess.run(dry_run, stdout=subprocess.PIPE, text=True, check=False)
        if planned.returncode != 0:
            sys.exit(f"the job does not fit this machine:\n{planned.stdout}")
        plan = json.loads(planned.stdout)
        line = [*MPIRUN, "-n", str(RANKS), *command]
        peak = measure(line, {}, folder / "run/metrics.jsonl", shape).peak_mib
        checkpoint = folder / f"run/checkpoint_{shape.steps}"
        subprocess.run([program, "ckpt", "verify", checkpoint], stdout=sys.stderr, check=True)

    share = plan["parameters"] * BYTES_PER_PARAMETER / RANKS / MIB
    print("| Parameters | A rank's share, MiB | Planned | Peak | Peak over share |")
    print("|---|---|---|---|---|")
    print(
        f"| {plan['parameters']:,} | {share:,.0f} | {sum(plan['per_rank'].values()) / MIB:,.0f}"
        f" | {peak:,.0f} | {peak / share:.2f}x |"
    )


if __name__ == "__main__":
    main()
