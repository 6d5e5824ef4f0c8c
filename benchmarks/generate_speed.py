"""Times greedy generation by troupe and by transformers in turn on the CPU, and prints the ratios.

Run it from the root, with a Python that has transformers:

    python -m benchmarks.generate_speed MODELS

MODELS is a folder that holds the Hugging Face folders named by --models.

A request is timed from its text to its answer's text, with the model loaded and after a warm-up, so
it includes reading the prompt. transformers makes as many tokens as troupe did, and its figure is
that of the faster of fp32 and bf16. A ratio is the median over the rounds, with the lowest and the
highest. The cold time is from launching a process to its first token, with the files in the page
cache.
"""

import argparse
import importlib.metadata
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.contenders import ROOT
from benchmarks.generate_peer import PRECISIONS, Peer
from benchmarks.rounds import spread
from benchmarks.training_speed import describe_machine

MODELS = ("gpt2", "t5-small", "SmolLM2-135M-Instruct")
SENTENCE = "The river rose for three days, and the people of the valley moved their herds uphill."
PASSAGE = " ".join(f"In {1900 + 7 * i}, it happened again. {SENTENCE}" for i in range(18))
PROMPTS = {"short": f"{SENTENCE} Then", "long": f"{PASSAGE} Then"}
T5_PROMPTS = {
    "short": f"translate English to German: {SENTENCE}",
    "long": f"translate English to German: {PASSAGE}",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="MODELS")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for troupe")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def ask(troupe: subprocess.Popen[str], prompt: str) -> dict[str, Any]:
    assert troupe.stdin and troupe.stdout
    print(prompt, file=troupe.stdin, flush=True)
    return dict(json.loads(troupe.stdout.readline() or sys.exit("troupe failed")))


def race(troupe: subprocess.Popen[str], peers: dict[str, Peer], prompt: str, rounds: int) -> str:
    answer = ask(troupe, prompt)
    count = len(answer["tokens"]) + (answer["ending"] == "stop_token")
    runs: dict[str, Callable[[], object]] = {"troupe": partial(ask, troupe, prompt)}
    for precision, peer in peers.items():
        peer.generate(prompt, 2)
        runs[precision] = partial(peer.generate, prompt, count)
    times: dict[str, list[float]] = {who: [] for who in runs}
    for _ in range(rounds):
        for who, run in runs.items():
            # Lets the last contender's threads stop spinning.
            time.sleep(0.1)
            times[who].append(seconds(run))

    speed = {who: count / statistics.median(times[who]) for who in runs}
    best = max(peers, key=speed.__getitem__)
    ratios = [theirs / ours for ours, theirs in zip(times["troupe"], times[best], strict=True)]
    return (
        f"{answer['prompt_tokens']} + {count} | {speed['troupe']:.1f} | {speed[best]:.1f}, {best}"
        f" | {spread(ratios)}"
    )


def cold_seconds(command: list[str]) -> float:
    return seconds(lambda: subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL))


def main() -> None:
    options = parse_arguments()
    rows, cold_rows = [], []
    for name in options.models:
        folder = str((options.folder / name).resolve())
        peers = {precision: Peer(folder, precision) for precision in PRECISIONS}
        prompts = T5_PROMPTS if peers["fp32"].model.config.is_encoder_decoder else PROMPTS
        command = [str(options.troupe.resolve()), "generate", folder, "run.device=cpu"]
        command += options.set
        with subprocess.Popen(
            [*command, "--json", "--batch-size=1", f"--max-tokens={options.max_tokens}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as troupe:
            for prompt in prompts.values():
                rows.append(f"| {name} | {race(troupe, peers, prompt, options.rounds)} |")
                print(rows[-1], file=sys.stderr)
        first = prompts["short"]
        ours = cold_seconds([*command, "--max-tokens=1", "--prompt", first])
        theirs = cold_seconds([sys.executable, "-m", "benchmarks.generate_peer", folder, first])
        cold_rows.append(f"| {name} | {ours:.2f} | {theirs:.2f} |")

    versions = ", ".join(f"{p} {importlib.metadata.version(p)}" for p in ("transformers", "torch"))
    print(f"\n{describe_machine()}; {versions}; rounds: {options.rounds}\n")
    print("| Model | Prompt + new tokens | troupe, tokens/s | transformers | Ratio |")
    print("|---|---|---|---|---|", *rows, sep="\n")
    print("\n| Model | troupe's first token from cold, s | transformers' |")
    print("|---|---|---|", *cold_rows, sep="\n")


if __name__ == "__main__":
    main()
