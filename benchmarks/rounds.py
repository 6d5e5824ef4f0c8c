"""Sums up rounds in which troupe and several variants of a peer took turns."""

import statistics

from benchmarks.contenders import Measurement

# A variant stays in the race while it has reached this share of the leader's speed.
CONTENDING = 0.8

Runs = dict[str, list[Measurement]]
"""By variant, a measurement for each round that it took part in."""


def spread(values: list[float], form: str = "{:.2f}", unit: str = "x") -> str:
    """The median, with the lowest and the highest."""
    low, middle, high = (form.format(f(values)) for f in (min, statistics.median, max))
    return f"{middle}{unit} ({low} to {high})"


def ratios(troupe: list[Measurement], peer: list[Measurement]) -> list[float]:
    return [a.tokens_per_s / b.tokens_per_s for a, b in zip(troupe, peer, strict=True)]


def speed(runs: list[Measurement]) -> float:
    return statistics.median(run.tokens_per_s for run in runs)


def contending(runs: Runs) -> list[str]:
    """Those that have run in every round and are near the lead, the fastest first."""
    rounds = max(map(len, runs.values()))
    present = [variant for variant in runs if len(runs[variant]) == rounds]
    present.sort(key=lambda variant: -speed(runs[variant]))
    bar = CONTENDING * speed(runs[present[0]])
    return [v for v in present if max(run.tokens_per_s for run in runs[v]) >= bar]


def table_row(name: str, who: str, runs: Runs, troupe: list[Measurement]) -> list[str]:
    best = contending(runs)[0]
    every_run = [run for variant in runs.values() for run in variant]
    return [
        name,
        who if who == "troupe" else f"{who} PyTorch, {best}",
        f"{speed(runs[best]):,.0f}",
        "" if who == "troupe" else spread(ratios(troupe, runs[best])),
        f"{min(run.peak_mib for run in every_run):,.0f}",
        f"{min(run.first_step_s for run in every_run):.2f}",
    ]


def print_markdown(heads: list[str], rows: list[list[str]]) -> None:
    print(f"\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |")
