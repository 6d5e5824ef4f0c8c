"""Trains one of seq2seq_speed's cases in PyTorch, and writes a line of metrics for each step."""

import argparse
import bisect
import json
import random
import time
from collections import defaultdict
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.contenders import VARIANTS
from benchmarks.seq2seq_cases import CASES, Case
from tests.reference import seq2seq


def make_batches(case: Case) -> list[tuple[Tensor, Tensor]]:
    """Tensor2Tensor's buckets. Each batch is padded only to its own longest example."""
    bounds = [8]
    while bounds[-1] < 256:
        bounds.append(max(bounds[-1] + 1, int(bounds[-1] * 1.1)))
    draw = random.Random(0)
    buckets: dict[int, list[Tensor]] = defaultdict(list)
    batches: list[tuple[Tensor, Tensor]] = []
    end = torch.tensor([1])
    while len(batches) < case.steps:
        symbols = torch.randint(2, case.vocab, (case.length(draw),))
        bound = bounds[bisect.bisect_left(bounds, len(symbols) + 1)]
        buckets[bound].append(symbols)
        if len(buckets[bound]) == case.batch_tokens // bound:
            rows = buckets.pop(bound)
            sources = pad_sequence([torch.cat([row, end]) for row in rows], batch_first=True)
            targets = pad_sequence([torch.cat([r.flip(0), end]) for r in rows], batch_first=True)
            batches.append((sources, targets))
    return batches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("variant", choices=VARIANTS)
    parser.add_argument("metrics", type=Path)
    options = parser.parse_args()
    case = CASES[options.case]
    precision, mode = options.variant.split("-")

    sizes = seq2seq.Sizes(
        case.layers, case.width, case.vocab, case.heads, 4 * case.width, case.dropout
    )
    # Unpacked, the LSTM runs in oneDNN's fused kernel, which is PyTorch's fastest way.
    model = seq2seq.Transformer(sizes) if case.heads else seq2seq.LstmSeq2Seq(sizes, packed=False)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(parameters, lr=1e-5, fused=True)
    forward = torch.compile(model, dynamic=True) if mode == "compiled" else model
    batches = make_batches(case)

    with options.metrics.open("w", buffering=1) as metrics:
        for sources, targets in batches:
            start = time.perf_counter()
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
                loss = forward(sources, targets)
            loss.backward()
            if case.clip:
                torch.nn.utils.clip_grad_norm_(parameters, case.clip)
            optimizer.step()
            optimizer.zero_grad(set_to_none=True)
            seconds = time.perf_counter() - start
            rate = int(targets.count_nonzero()) / seconds
            step = {"loss": loss.item(), "step_ms": seconds * 1000, "tokens_per_s": rate}
            print(json.dumps(step), file=metrics)


if __name__ == "__main__":
    main()
