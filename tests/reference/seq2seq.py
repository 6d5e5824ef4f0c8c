"""Tensor2Tensor's transformer and lstm_seq2seq in PyTorch, on padded batches.

They are the reference for troupe's numbers and its peer for speed. Id 0 is padding.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    vocab: int
    heads: int = 1
    ffn: int = 0
    dropout: float = 0.0
    label_smoothing: float = 0.1


def shifted(targets: Tensor) -> Tensor:
    return functional.pad(targets[:, :-1], (1, 0))


def embed(table: nn.Embedding, ids: Tensor) -> Tensor:
    return table(ids) * math.sqrt(table.embedding_dim) * (ids != 0).unsqueeze(-1)


def table(sizes: Sizes) -> nn.Embedding:
    result = nn.Embedding(sizes.vocab, sizes.width)
    nn.init.normal_(result.weight, std=sizes.width**-0.5)
    return result


def smoothed_loss(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """The mean over targets that are not padding, less the smoothed labels' own entropy."""
    classes = logits.shape[-1]
    off = smoothing / (classes - 1)
    entropy = -((1 - smoothing) * math.log(1 - smoothing) + smoothing * math.log(off or 1))
    # PyTorch spreads its smoothing over the target too.
    loss = functional.cross_entropy(
        logits.flatten(0, 1), targets.flatten(), ignore_index=0, label_smoothing=off * classes
    )
    return loss - entropy


def timing_signal(length: int, like: Tensor) -> Tensor:
    width = like.shape[-1]
    count = width // 2
    frequencies = 1e4 ** (-torch.arange(count, dtype=like.dtype) / max(count - 1, 1))
    angles = torch.arange(length, dtype=like.dtype)[:, None] * frequencies
    return functional.pad(torch.cat([angles.sin(), angles.cos()], dim=1), (0, width % 2))


class Block(nn.Module):
    def __init__(self, sizes: Sizes, is_decoder: bool) -> None:
        super().__init__()
        width = sizes.width
        self.heads = sizes.heads
        self.dropout = nn.Dropout(sizes.dropout)
        self.attention_norm = nn.LayerNorm(width, eps=1e-6)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.attention_out = nn.Linear(width, width, bias=False)
        if is_decoder:
            self.cross_norm = nn.LayerNorm(width, eps=1e-6)
            self.cross_query = nn.Linear(width, width, bias=False)
            self.cross_kv = nn.Linear(width, 2 * width, bias=False)
            self.cross_out = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.LayerNorm(width, eps=1e-6)
        self.mlp_in = nn.Linear(width, sizes.ffn)
        self.mlp_out = nn.Linear(sizes.ffn, width)

    def attend(self, parts: tuple[Tensor, ...], mask: Tensor | None) -> Tensor:
        """Causal if there is no mask."""
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        rate = self.dropout.p if self.training else 0.0
        mixed = functional.scaled_dot_product_attention(
            query, key, value, attn_mask=mask, dropout_p=rate, is_causal=mask is None
        )
        return mixed.transpose(1, 2).flatten(2)

    def forward(self, x: Tensor, source_mask: Tensor, encoded: Tensor | None) -> Tensor:
        parts = self.qkv(self.attention_norm(x)).chunk(3, dim=2)
        mixed = self.attend(parts, source_mask if encoded is None else None)
        x = x + self.dropout(self.attention_out(mixed))
        if encoded is not None:
            parts = (self.cross_query(self.cross_norm(x)), *self.cross_kv(encoded).chunk(2, dim=2))
            x = x + self.dropout(self.cross_out(self.attend(parts, source_mask)))
        hidden = self.dropout(self.mlp_in(self.mlp_norm(x)).relu())
        return x + self.dropout(self.mlp_out(hidden))


class Stack(nn.Module):
    def __init__(self, sizes: Sizes, is_decoder: bool) -> None:
        super().__init__()
        self.dropout = nn.Dropout(sizes.dropout)
        self.blocks = nn.ModuleList(Block(sizes, is_decoder) for _ in range(sizes.layers))
        self.final_norm = nn.LayerNorm(sizes.width, eps=1e-6)

    def forward(self, x: Tensor, source_mask: Tensor, encoded: Tensor | None = None) -> Tensor:
        x = self.dropout(x + timing_signal(x.shape[1], x))
        for block in self.blocks:
            x = block(x, source_mask, encoded)
        return self.final_norm(x)


class Transformer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.smoothing = sizes.label_smoothing
        self.tokens = table(sizes)
        self.target_space = nn.Parameter(torch.zeros(sizes.width))
        self.encoder = Stack(sizes, is_decoder=False)
        self.decoder = Stack(sizes, is_decoder=True)

    def forward(self, sources: Tensor, targets: Tensor) -> Tensor:
        """The mean loss; both arguments are [batch, their own length]."""
        mask = (sources != 0)[:, None, None, :]
        encoded = self.encoder(embed(self.tokens, sources) + self.target_space, mask)
        x = self.decoder(embed(self.tokens, shifted(targets)), mask, encoded)
        return smoothed_loss(functional.linear(x, self.tokens.weight), targets, self.smoothing)

    def by_troupe_name(self) -> dict[str, nn.Parameter]:
        names = {"tokens.weight": "embedding/tokens", "target_space": "encoder/target_space/weight"}
        return {names.get(name, name.replace(".", "/")): p for name, p in self.named_parameters()}


class LstmSeq2Seq(nn.Module):
    """Unless `packed`, the encoder reads a source's padding first: faster, but not the same.

    PyTorch's LSTM has a second bias, which stays at zero here.
    """

    def __init__(self, sizes: Sizes, packed: bool = True) -> None:
        super().__init__()
        self.packed = packed
        self.smoothing = sizes.label_smoothing
        self.dropout = nn.Dropout(sizes.dropout)
        self.tokens, self.targets, self.output = table(sizes), table(sizes), table(sizes)
        self.encoder, self.decoder = (
            nn.LSTM(sizes.width, sizes.width, sizes.layers, batch_first=True, dropout=sizes.dropout)
            for _ in range(2)
        )
        for name, parameter in self.named_parameters():
            if "bias_hh" in name:
                parameter.requires_grad_(False).zero_()

    def forward(self, sources: Tensor, targets: Tensor) -> Tensor:
        if self.packed:
            rows = [row[row != 0].flip(0) for row in sources]
            x = embed(self.tokens, nn.utils.rnn.pad_sequence(rows, batch_first=True))
            _, state = self.encoder(
                nn.utils.rnn.pack_padded_sequence(
                    self.dropout(x), [len(r) for r in rows], batch_first=True, enforce_sorted=False
                )
            )
        else:
            _, state = self.encoder(self.dropout(embed(self.tokens, sources.flip(1))))
        x, _ = self.decoder(self.dropout(embed(self.targets, shifted(targets))), state)
        return smoothed_loss(functional.linear(x, self.output.weight), targets, self.smoothing)

    def by_troupe_name(self) -> dict[str, nn.Parameter]:
        named = {
            "embedding/tokens": self.tokens.weight,
            "embedding/targets": self.targets.weight,
            "output/weight": self.output.weight,
        }
        leaves = {"input/weight": "weight_ih", "input/bias": "bias_ih"}
        for side, lstm in (("encoder", self.encoder), ("decoder", self.decoder)):
            for layer in range(lstm.num_layers):
                for ours, theirs in (leaves | {"recurrent/weight": "weight_hh"}).items():
                    named[f"{side}/layers/{layer}/{ours}"] = getattr(lstm, f"{theirs}_l{layer}")
        return named
