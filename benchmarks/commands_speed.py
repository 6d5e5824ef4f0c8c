"""Times troupe's commands as users call them, at two sizes each and beside a peer.

Run it from the root, with a Python that has transformers:

    python -m benchmarks.commands_speed MODELS --tensorflow PYTHON [--quick]

MODELS is a folder that holds gpt2, t5-small and SmolLM2-135M-Instruct.

troupe is timed as a fresh process, with its input in the page cache. A library peer does the same
job in a process that is already running, and syncs what it writes, as troupe does. So the ratio "to
its work" charges only troupe for starting up. The ratio "to its process" adds the peer's imports at
the larger size, and is what a user of a script would see. `cat` reads the same files and computes
nothing: it is a floor, not a rival. A ratio is the peer's time over troupe's, as the median of the
rounds, with the lowest and the highest. Growth is the factor by which troupe's time grew, beside
that of the input.
"""

import argparse
import re
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.commands.file_cases import file_cases
from benchmarks.commands.inputs import Inputs
from benchmarks.commands.model_cases import model_cases
from benchmarks.commands.race import Case, Library, Race
from benchmarks.commands.text_cases import text_cases
from benchmarks.contenders import ROOT
from benchmarks.training_speed import describe_machine

Times = tuple[list[float], list[float]]
"""troupe's and the peer's, by round."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", type=Path, metavar="MODELS")
    parser.add_argument("--tensorflow", metavar="PYTHON", help="without it, no TensorFlow peers")
    parser.add_argument("--quick", action="store_true", help="smaller inputs, and two rounds")
    parser.add_argument("--rounds", type=int, help="3 by default")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run")
    parser.add_argument("--alone", action="store_true", help="no peers")
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the inputs between runs")
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    options = parser.parse_args()
    if options.rounds is None:
        options.rounds = 2 if options.quick else 3
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def run_rounds(race: Race, rounds: int, has_peer: bool) -> Times:
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(race.ours())
        if has_peer and race.theirs:
            theirs.append(race.theirs())
            time.sleep(0.02)  # Lets the peer's threads stop spinning.
    return ours, theirs


def ratio(times: Times, start_up: float = 0) -> str:
    ratios = [(theirs + start_up) / ours for ours, theirs in zip(*times, strict=True)]
    low, middle, high = (
        f"{value:.{0 if value >= 20 else 1 if value >= 2 else 2}f}"
        for value in (min(ratios), statistics.median(ratios), max(ratios))
    )
    return f"{middle}x ({low} to {high})"


def table_row(case: Case, options: argparse.Namespace) -> str:
    library = case.peer if isinstance(case.peer, Library) else None
    has_peer = bool(case.peer) and not options.alone and (not library or bool(library.python))
    times = [run_rounds(case.make(size), options.rounds, has_peer) for size in case.sizes]
    ours = [statistics.median(one[0]) for one in times]
    growth = f"{ours[-1] / ours[0]:.1f}x for {case.sizes[-1] / case.sizes[0]:.0f}x"
    cells = [
        case.name,
        f"{', '.join(f'{size:g}' for size in case.sizes)} {case.unit}" if case.unit else "",
        ", ".join(f"{seconds:.3f}" for seconds in ours),
        growth if len(ours) > 1 else "",
        (library.name if library else str(case.peer)) if has_peer else "",
        ", ".join(ratio(one) for one in times) if has_peer else "",
        ratio(times[-1], library.start_up) if has_peer and library else "",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    options = parse_arguments()
    with ExitStack() as stack:
        folder = options.inputs or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="troupe-benchmark-"))
        )
        inputs = Inputs(options.troupe, options.models, folder, options.quick)
        tokenizers, transformers, tensorflow = (
            stack.enter_context(Library(name, python))
            for name, python in (
                ("tokenizers", sys.executable),
                ("transformers", sys.executable),
                ("TensorFlow", options.tensorflow),
            )
        )
        print(f"{describe_machine()}; rounds: {options.rounds}\n")
        print("| Command | Sizes | troupe, s | Growth | Peer | To its work | To its process |")
        print("|---|---|---|---|---|---|---|")
        for case in (
            *model_cases(inputs, transformers),
            *text_cases(inputs, tokenizers, tensorflow),
            *file_cases(inputs, tensorflow),
        ):
            if re.search(options.only, case.name):
                print(table_row(case, options), flush=True)


if __name__ == "__main__":
    main()
