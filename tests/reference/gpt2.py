"""GPT-2 and its optimizer in PyTorch: the reference for troupe's numbers and its peer for speed."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    heads: int
    ffn: int
    vocab: int
    context: int
    kv_heads: int = 0
    """For Llama; 0 is as many as `heads`."""


@dataclass(frozen=True)
class AdamWSettings:
    lr: float
    beta1: float = 0.9
    beta2: float = 0.95
    eps: float = 1e-8
    weight_decay: float = 0.1
    clip: float = 1.0


class Block(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.heads = sizes.heads
        self.attention_norm = nn.LayerNorm(sizes.width, eps=1e-5)
        self.qkv = nn.Linear(sizes.width, 3 * sizes.width)
        self.attention_out = nn.Linear(sizes.width, sizes.width)
        self.mlp_norm = nn.LayerNorm(sizes.width, eps=1e-5)
        self.mlp_in = nn.Linear(sizes.width, sizes.ffn)
        self.mlp_out = nn.Linear(sizes.ffn, sizes.width)

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        query, key, value = (
            part.view(batch, length, self.heads, -1).transpose(1, 2)
            for part in self.qkv(self.attention_norm(x)).split(width, dim=2)
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.attention_out(mixed.transpose(1, 2).reshape(batch, length, width))
        hidden = functional.gelu(self.mlp_in(self.mlp_norm(x)), approximate="tanh")
        return x + self.mlp_out(hidden)


class Gpt2(nn.Module):
    """`padded_vocab` adds unused rows to the token table, which suits a GPU's matrix products."""

    def __init__(self, sizes: Sizes, padded_vocab: int = 0) -> None:
        super().__init__()
        self.tokens = nn.Embedding(max(sizes.vocab, padded_vocab), sizes.width)
        self.positions = nn.Embedding(sizes.context, sizes.width)
        self.blocks = nn.ModuleList(Block(sizes) for _ in range(sizes.layers))
        self.final_norm = nn.LayerNorm(sizes.width, eps=1e-5)
        for name, parameter in self.named_parameters():
            if name.endswith("_out.weight"):
                nn.init.normal_(parameter, std=0.02 / math.sqrt(2 * sizes.layers))
            elif parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.02)
            elif name.endswith("bias"):
                nn.init.zeros_(parameter)

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        """The mean loss over `targets`; both arguments are [batch, length]."""
        x = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        for block in self.blocks:
            x = block(x)
        logits = functional.linear(self.final_norm(x), self.tokens.weight)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

    def by_troupe_name(self) -> dict[str, nn.Parameter]:
        tables = {"tokens.weight": "embedding/tokens", "positions.weight": "embedding/positions"}
        return {
            tables.get(name, name.replace(".", "/")): parameter
            for name, parameter in self.named_parameters()
        }


class ClippedAdamW:
    """Fused AdamW that decays matrices only, after clipping the gradient's global norm."""

    def __init__(self, model: nn.Module, settings: AdamWSettings) -> None:
        self.parameters = list(model.parameters())
        self.clip = settings.clip
        self.adamw = torch.optim.AdamW(
            [
                {"params": [p for p in self.parameters if p.dim() == 2]},
                {"params": [p for p in self.parameters if p.dim() < 2], "weight_decay": 0.0},
            ],
            lr=settings.lr,
            betas=(settings.beta1, settings.beta2),
            eps=settings.eps,
            weight_decay=settings.weight_decay,
            fused=True,
        )

    def step(self) -> Tensor:
        """Applies and clears the gradients, and returns their norm before clipping."""
        norm = nn.utils.clip_grad_norm_(self.parameters, self.clip)
        self.adamw.step()
        self.adamw.zero_grad(set_to_none=True)
        return norm
