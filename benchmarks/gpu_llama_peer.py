"""Trains a Llama of one of the shapes in PyTorch. It takes pytorch_peer's options."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import pytorch_peer
from benchmarks.gpu_speed import llama_ffn, llama_kv_heads
from benchmarks.shapes import Shape


def turn(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    sine, cosine = angles.sin(), angles.cos()
    turned = [first * cosine - second * sine, second * cosine + first * sine]
    return torch.cat(turned, dim=-1).to(x.dtype)


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.head_size = shape.width // shape.heads
        self.widths = [shape.width, *2 * [llama_kv_heads(shape) * self.head_size]]
        self.attention_norm = nn.RMSNorm(shape.width, eps=1e-5)
        self.qkv = nn.Linear(shape.width, sum(self.widths), bias=False)
        self.attention_out = nn.Linear(shape.width, shape.width, bias=False)
        self.mlp_norm = nn.RMSNorm(shape.width, eps=1e-5)
        self.mlp_in = nn.Linear(shape.width, 2 * llama_ffn(shape), bias=False)
        self.mlp_out = nn.Linear(llama_ffn(shape), shape.width, bias=False)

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
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.tokens = nn.Embedding(-(-shape.vocab // 64) * 64, shape.width)
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.final_norm = nn.RMSNorm(shape.width, eps=1e-5)
        half = shape.width // shape.heads // 2
        self.angles = torch.arange(shape.length)[:, None] * 10000 ** (-torch.arange(half) / half)

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        x = self.tokens(tokens)
        for block in self.blocks:
            x = block(x, self.angles)
        logits = functional.linear(self.final_norm(x), self.tokens.weight)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


if __name__ == "__main__":
    pytorch_peer.main(Llama)
