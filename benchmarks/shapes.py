"""The model and batch sizes at which training speed is measured."""

import statistics
from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    vocab: int
    context: int
    batch: int
    length: int
    warmup_steps: int
    timed_steps: int

    @property
    def steps(self) -> int:
        return self.warmup_steps + self.timed_steps

    def tokens_per_s(self, step_ms: list[float]) -> float:
        """The rate of the median step after the warm-up."""
        return self.batch * self.length * 1000 / statistics.median(step_ms[self.warmup_steps :])


SHAPES = {
    "tiny": Shape(4, 128, 4, 256, 64, batch=12, length=64, warmup_steps=20, timed_steps=150),
    "small": Shape(6, 384, 6, 256, 256, batch=16, length=256, warmup_steps=3, timed_steps=7),
    "gpt2-short": Shape(
        12, 768, 12, 50257, 1024, batch=4, length=64, warmup_steps=3, timed_steps=7
    ),
    "gpt2": Shape(12, 768, 12, 50257, 1024, batch=1, length=1024, warmup_steps=3, timed_steps=5),
}
