"""PyTorch's side of checkpoint_speed.py: GPT-2 124M with AdamW, saved by DCP with its defaults."""

import time
import warnings
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from benchmarks.shapes import Shape
from tests.reference.gpt2 import AdamWSettings, ClippedAdamW, Gpt2, Sizes

warnings.filterwarnings("ignore", message=".*torch.distributed is disabled.*")


class Peer:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.model = Gpt2(
            Sizes(
                shape.layers, shape.width, shape.heads, 4 * shape.width, shape.vocab, shape.context
            )
        )
        self.optimizer = ClippedAdamW(self.model, AdamWSettings(lr=1e-4))
        self.step()  # AdamW makes its state in the first step.

    def state(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.adamw.state_dict()}

    def step(self) -> None:
        tokens, targets = torch.randint(self.shape.vocab, (2, self.shape.batch, self.shape.length))
        with torch.autocast("cpu", torch.bfloat16):
            loss = self.model(tokens, targets)
        loss.backward()
        self.optimizer.step()

    def save(self, folder: Path) -> None:
        dcp.save(self.state(), checkpoint_id=folder)

    def load(self, folder: Path) -> None:
        dcp.load(self.state(), checkpoint_id=folder)

    def train(self, steps: int, save_every: int, folder: Path) -> tuple[list[float], list[float]]:
        """Returns each step's seconds, and those for which each `async_save` blocked.

        As in troupe's metrics, a save counts towards the step after it.
        """
        step_s, blocked_s = [], []
        saving: Future[Any] | None = None
        for done in range(steps):
            start = time.perf_counter()
            if save_every and done and done % save_every == 0:
                if saving:
                    saving.result()
                saving = dcp.async_save(self.state(), checkpoint_id=folder / str(done))
                blocked_s.append(time.perf_counter() - start)
            self.step()
            step_s.append(time.perf_counter() - start)
        if saving:
            saving.result()
        return step_s, blocked_s
