"""Writes tests/compute/golden/muon.h from torch.optim.Muon and transformers' wsd schedule.

Run it from the root: python -m tests.reference.make_muon_golden
The weights, gradients and settings here are those of tests/compute/muon_test.cpp.
"""

import textwrap
from pathlib import Path
from unittest import mock

import torch
import transformers
from torch import Tensor

OUT = Path(__file__).resolve().parents[1] / "compute/golden/muon.h"
# A Llama block's parameters by name: the rows of each logical part, and the columns of a matrix.
PARAMETERS = {
    "blocks/0/attention_norm/weight": ([16], 0),
    "blocks/0/attention_out/weight": ([16], 16),
    "blocks/0/mlp_in/weight": ([37, 37], 16),
    "blocks/0/mlp_norm/weight": ([16], 0),
    "blocks/0/mlp_out/weight": ([16], 37),
    "blocks/0/qkv/weight": ([16, 8, 8], 16),
    "embedding/tokens": ([11], 16),
    "final_norm/weight": ([16], 0),
}
STEPS, RATE, DECAY, MOMENTUM, TARGETS = 4, 0.05, 0.5, 0.9, 4
SAMPLING = 23


def fill(name: str, phase: float) -> tuple[Tensor, ...]:
    rows, cols = PARAMETERS[name]
    at = torch.arange(sum(rows) * max(cols, 1), dtype=torch.float64)
    values = torch.sin(phase + 0.37 * at * at).float().double()
    return (values.view(-1, cols) if cols else values).split(rows)


def changes() -> list[float]:
    """A sample of how far the weights move, in the order of the names."""
    start = [part for name in PARAMETERS for part in fill(name, 0)]
    weights = {name: [part.clone() for part in fill(name, 0)] for name in PARAMETERS}
    every = [part for parts in weights.values() for part in parts]
    hidden = [p for name in weights if "blocks" in name for p in weights[name] if p.dim() == 2]
    vectors = {"params": [p for p in every if p.dim() == 1], "weight_decay": 0}
    optimizers = [
        torch.optim.Muon(hidden, RATE, DECAY, MOMENTUM, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(
            [{"params": weights["embedding/tokens"]}, vectors], RATE, (0.9, 0.95), 1e-8, DECAY
        ),
    ]
    for step in range(1, STEPS + 1):
        for name, parts in weights.items():
            for part, gradient in zip(parts, fill(name, step * step), strict=True):
                part.grad = gradient * step / TARGETS
        torch.nn.utils.clip_grad_norm_(every, 25)
        for optimizer in optimizers:
            optimizer.step()
    moved = [(after - before).flatten() for after, before in zip(every, start, strict=True)]
    return torch.cat(moved)[::SAMPLING].tolist()


def wsd_rates(least: float) -> list[float]:
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    schedule = transformers.get_wsd_schedule(
        optimizer, 4, 8, num_training_steps=20, decay_type="linear", min_lr_ratio=least
    )
    return [schedule.lr_lambdas[0](index) for index in range(20)]


def array(comment: str, name: str, values: list[float]) -> str:
    numbers = textwrap.indent(textwrap.fill(", ".join(f"{v:.7g}" for v in values), 96), "    ")
    return f"/// {comment}\ninline const std::vector<double> {name} = {{\n{numbers}}};\n"


def main() -> None:
    as_shipped = changes()
    with mock.patch.object(torch, "bfloat16", torch.float64):
        exact = changes()
    arrays = [
        array("torch.optim.Muon as it is, which iterates in bf16.", "kTorchChanges", as_shipped),
        array("The same code, made to iterate in double precision.", "kExactChanges", exact),
        array("By transformers' index of a step, which starts at 0.", "kWsdToZero", wsd_rates(0)),
        array("The same with min_lr_ratio=0.1.", "kWsdToATenth", wsd_rates(0.1)),
    ]
    OUT.write_text(
        f"// Written by tests/reference/make_muon_golden.py, with PyTorch"
        f" {torch.__version__.split('+')[0]} and transformers {transformers.__version__}.\n"
        "#pragma once\n\n#include <vector>\n\nnamespace troupe::compute::testing {\n\n"
        "// clang-format off\n" + "\n".join(arrays) + "// clang-format on\n\n"
        "}  // namespace troupe::compute::testing\n"
    )


if __name__ == "__main__":
    main()
