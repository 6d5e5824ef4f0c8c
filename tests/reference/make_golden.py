"""Writes tests/compute/golden/gpt2.json. Run `python -m tests.reference.make_golden` from the root.

The values are computed in float64, so that a test's tolerance covers troupe's rounding alone.
Tensors are flat and row-major, matrices are [out, in], and gradients are of the mean loss.
"""

import copy
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tests.reference.gpt2 import AdamWSettings, ClippedAdamW, Gpt2, Sizes

SIZES = Sizes(layers=2, width=21, heads=3, ffn=37, vocab=53, context=13)
# The key bias has no gradient but rounding noise, which the usual eps would blow up to full steps.
OPTIMIZER = AdamWSettings(lr=0.01, beta1=0.85, beta2=0.95, eps=1e-4, weight_decay=0.1, clip=0.5)
SEQUENCES = 3
STEPS = 10
OUTPUT = Path(__file__).parents[1] / "compute/golden/gpt2.json"


def flat(tensor: Tensor) -> list[float]:
    return [float(f"{value:.7g}") for value in tensor.flatten().tolist()]


def random_model() -> Gpt2:
    """No gain is 1 and no bias 0, and weights are large enough that attention is far from even."""
    model = Gpt2(SIZES).double()
    with torch.no_grad():
        for name, parameter in model.by_troupe_name().items():
            parameter.normal_(mean=1.0 if name.endswith("norm/weight") else 0.0, std=0.25)
            parameter.round_(decimals=3)
    return model


def train(model: Gpt2, batches: Tensor) -> dict[str, Any]:
    parameters = model.by_troupe_name()
    optimizer = ClippedAdamW(model, OPTIMIZER)
    gradients: dict[str, list[float]] = {}
    losses, norms = [], []
    for batch in batches:
        loss = model(batch[:, :-1], batch[:, 1:])
        loss.backward()
        gradients = gradients or {name: flat(p.grad) for name, p in parameters.items()}
        losses.append(loss.item())
        norms.append(optimizer.step().item())
    return {
        "gradients": gradients,
        "losses": losses,
        "gradient_norms": norms,
        "final_weights": {name: flat(p) for name, p in parameters.items()},
    }


def worst_error(values: dict[str, list[float]], exact: dict[str, list[float]]) -> float:
    """Each tensor's largest error, relative to its largest value."""
    return max(
        max(abs(a - b) for a, b in zip(values[name], truth, strict=True)) / max(map(abs, truth))
        for name, truth in exact.items()
    )


def main() -> None:
    torch.manual_seed(1)
    model = random_model()
    batches = torch.randint(SIZES.vocab, (STEPS, SEQUENCES, SIZES.context + 1))
    exact = train(copy.deepcopy(model), batches)
    if min(exact["gradient_norms"]) <= OPTIMIZER.clip:
        raise SystemExit("a step was not clipped")
    single = train(copy.deepcopy(model).float(), batches)
    for key in ("gradients", "final_weights"):
        print(f"{key}: PyTorch in float32 is within {worst_error(single[key], exact[key]):.1e}")

    golden = {
        "model": asdict(SIZES),
        "optimizer": asdict(OPTIMIZER),
        "batches": [{"tokens": b[:, :-1].tolist(), "targets": b[:, 1:].tolist()} for b in batches],
        "shapes": {name: list(p.shape) for name, p in model.by_troupe_name().items()},
        "weights": {name: flat(p) for name, p in model.by_troupe_name().items()},
        **exact,
    }
    OUTPUT.write_text(json.dumps(golden, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
