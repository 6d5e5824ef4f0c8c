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
    model: str = "gpt2"
    kv_heads: int = 0
    """0 is as many as `heads`."""
    ffn: int = 0
    """0 is four times the width."""

    @property
    def hidden(self) -> int:
        return self.ffn or 4 * self.width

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
    "smollm": Shape(30, 576, 9, 49152, 512, 2, 512, 3, 5, model="llama", kv_heads=3, ffn=1536),
}
"""The shapes of the headline figures."""

OTHER_SHAPES = {
    "odd": Shape(5, 330, 5, 1003, 203, batch=7, length=203, warmup_steps=3, timed_steps=9),
    "odd-llama": Shape(5, 420, 6, 5001, 333, 3, 333, 3, 9, model="llama", kv_heads=2, ffn=1111),
    "long": Shape(4, 256, 4, 256, 4096, batch=1, length=4096, warmup_steps=3, timed_steps=5),
    "one-short": Shape(6, 384, 6, 256, 32, batch=1, length=32, warmup_steps=5, timed_steps=40),
    "wide": Shape(2, 2048, 16, 256, 256, batch=2, length=256, warmup_steps=3, timed_steps=5),
    "qwen2.5-1.5b": Shape(
        28, 1536, 12, 151936, 1024, 512, 1024, 1, 3, model="llama", kv_heads=2, ffn=8960
    ),
}
"""Those that nothing was tuned to, and one for a GPU."""

ALL_SHAPES = SHAPES | OTHER_SHAPES
