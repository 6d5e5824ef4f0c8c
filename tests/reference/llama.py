"""A Llama in PyTorch, written for speed: troupe's peer in the benchmarks."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tests.reference.gpt2 import Sizes


def turn(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    sine, cosine = angles.sin(), angles.cos()
    turned = [first * cosine - second * sine, second * cosine + first * sine]
    return torch.cat(turned, dim=-1).to(x.dtype)


class Block(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.head_size = sizes.width // sizes.heads
        self.widths = [sizes.width, *2 * [(sizes.kv_heads or sizes.heads) * self.head_size]]
        self.attention_norm = nn.RMSNorm(sizes.width, eps=1e-5)
        self.qkv = nn.Linear(sizes.width, sum(self.widths), bias=False)
        self.attention_out = nn.Linear(sizes.width, sizes.width, bias=False)
        self.mlp_norm = nn.RMSNorm(sizes.width, eps=1e-5)
        self.mlp_in = nn.Linear(sizes.width, 2 * sizes.ffn, bias=False)
        self.mlp_out = nn.Linear(sizes.ffn, sizes.width, bias=False)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        query, key, value = (
            part.unflatten(2, (-1, self.head_size)).transpose(1, 2)
            for part in self.qkv(self.attention_norm(x)).split(self.widths, dim=2)
        )
        mixed = functional.scaled_dot_product_attention(
            turn(query, angles), turn(key, angles), value, is_causal=True, enable_gqa=True
        )
        x = x + self.attention_out(mixed.transpose(1, 2).flatten(2))
        gate, up = self.mlp_in(self.mlp_norm(x)).chunk(2, dim=2)
        return x + self.mlp_out(functional.silu(gate) * up)


class Llama(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.tokens = nn.Embedding(-(-sizes.vocab // 64) * 64, sizes.width)
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.blocks = nn.ModuleList(Block(sizes) for _ in range(sizes.layers))
        self.final_norm = nn.RMSNorm(sizes.width, eps=1e-5)
        half = sizes.width // sizes.heads // 2
        self.angles = torch.arange(sizes.context)[:, None] * 10000 ** (-torch.arange(half) / half)

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        x = self.tokens(tokens)
        for block in self.blocks:
            x = block(x, self.angles[: tokens.shape[1]])
        logits = functional.linear(self.final_norm(x), self.tokens.weight)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
