"""Made-up data for fine-tuning: as a file for troupe, and as the same ids for transformers."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import torch

IGNORED = -100
SUBJECTS = ("The miller", "A grey heron", "My neighbour", "The night train", "Every winter", "Zoë")
VERBS = ("carried", "forgot", "painted", "counted", "never found", "asked about")
OBJECTS = ("twelve apples", "the old bridge", "a letter from Lisbon", "its own shadow", "37 keys")
ENDINGS = (".", " before dawn.", ", and nobody minded.", " again!", " on the way to the café.")


@dataclass(frozen=True)
class Example:
    """For a decoder, `labels` are `ids` or IGNORED; with an encoder, `ids` are the source."""

    ids: list[int]
    labels: list[int]


def sentences(draw: random.Random, count: int) -> str:
    return " ".join(
        f"{draw.choice(SUBJECTS)} {draw.choice(VERBS)} {draw.choice(OBJECTS)}{draw.choice(ENDINGS)}"
        for _ in range(count)
    )


def write_windows(path: Path, tokenizer, rows: int, length: int) -> list[Example]:
    """A text that makes exactly `rows` windows, with the token that ends it."""
    text = sentences(random.Random(1), rows * length // 5)
    ids = tokenizer(text, verbose=False).input_ids[: rows * length]
    text = tokenizer.decode(ids)
    assert tokenizer(text, verbose=False).input_ids == ids
    path.write_text(text, encoding="utf-8")
    return windows([*ids, tokenizer.eos_token_id], length)


def windows(ids: list[int], length: int) -> list[Example]:
    parts = [ids[start : start + length + 1] for start in range(0, len(ids) - 1, length)]
    return [Example(part, part) for part in parts]


def write_chats(path: Path, tokenizer, count: int, longest: int) -> list[Example]:
    """Chats in ChatML, with up to `longest` sentences in a message."""
    draw = random.Random(2)
    lines, examples = [], []
    for _ in range(count):
        messages = [
            {"role": role, "content": sentences(draw, draw.randint(1, longest))}
            for role in ("user", "assistant")
        ]
        lines.append(json.dumps({"messages": messages}) + "\n")
        ids = tokenizer.apply_chat_template(messages, return_dict=False)
        start = len(
            tokenizer.apply_chat_template(
                messages[:1], add_generation_prompt=True, return_dict=False
            )
        )
        # The line end after the answer's last token is not part of it.
        examples.append(Example(ids, [IGNORED] * start + ids[start:-1] + [IGNORED]))
    path.write_text("".join(lines))
    return examples


def write_pairs(path: Path, tokenizer, count: int, longest: int) -> list[Example]:
    draw = random.Random(3)
    pairs = [
        (sentences(draw, draw.randint(1, longest)), sentences(draw, draw.randint(1, longest // 2)))
        for _ in range(count)
    ]
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), encoding="utf-8")
    return [Example(*(tokenizer(text).input_ids for text in pair)) for pair in pairs]


def pad(rows: list[list[int]], value: int) -> torch.Tensor:
    longest = max(map(len, rows))
    return torch.tensor([row + [value] * (longest - len(row)) for row in rows])


def collate(examples: list[Example], has_encoder: bool) -> dict[str, torch.Tensor]:
    """The arguments of a model's forward pass."""
    ids = pad([example.ids for example in examples], 0)
    labels = pad([example.labels for example in examples], IGNORED)
    if has_encoder:
        mask = pad([[1] * len(example.ids) for example in examples], 0)
        return {"input_ids": ids, "attention_mask": mask, "labels": labels}
    # A decoder cannot see the padding, which follows every target. Its last token is only a target.
    targets = labels[:, 1:].contiguous()
    return {"input_ids": ids[:, :-1], "labels": targets, "shift_labels": targets}
