"""The presets that seq2seq_speed times, and the problem that each trains on."""

import random
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    problem: str
    vocab: int
    # Draws the number of symbols in an example, as the problem does.
    length: Callable[[random.Random], int]
    layers: int
    width: int
    # 0 for the LSTM.
    heads: int
    dropout: float
    batch_tokens: int
    clip: float
    warmup_steps: int
    steps: int


DECIMAL = ("algorithmic_reverse_decimal40", 12, lambda draw: draw.randint(1, 40))
WORDS = ("algorithmic_reverse_nlplike8k", 8003, lambda draw: 1 + int(abs(draw.gauss(35, 7))))
CASES = {
    "transformer_tiny": Case(*DECIMAL, 2, 128, 4, 0.1, 4096, 0, warmup_steps=6, steps=30),
    "lstm_seq2seq": Case(*DECIMAL, 2, 128, 0, 0.2, 1024, 2, warmup_steps=60, steps=200),
    "transformer_base": Case(*WORDS, 6, 512, 8, 0.1, 4096, 0, warmup_steps=1, steps=4),
}
