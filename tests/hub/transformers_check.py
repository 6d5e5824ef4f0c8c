"""Compares troupe with transformers: the loss, ten steps of fine-tuning, and the exported model.

Run it from the root, with a Python that has torch and transformers:

    python -m tests.hub.transformers_check                    small random models of each variant
    python -m tests.hub.transformers_check FOLDER...          published models

Each line of its output is one comparison: the largest difference, and the bound on it.
"""

import argparse
import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import tokenizers
import torch
import transformers

from tests.hub import examples as data
from tests.hub.random_models import VARIANTS, make_model, make_tokenizer
from tests.reference.gpt2 import AdamWSettings, ClippedAdamW

STEPS = 10
EXACT = ("train.precision=fp32", "run.device=cpu")
TWO_RANKS = ("--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2")
NO_DROPOUT = ("resid_pdrop", "embd_pdrop", "attn_pdrop", "dropout_rate", "attention_dropout")
SAMPLE = "Zoë's café\tcosts 1234€ 🙂\r\n  \x00\x7f\xad\xa0 done"


@dataclass
class Checker:
    program: list[str]
    two_ranks: list[str]
    failures: int = 0

    def run(self, *arguments, ranks=1) -> str:
        command = [*(self.program if ranks == 1 else self.two_ranks), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"{shlex.join(command)} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def expect(self, name, what, ours, theirs, bound) -> None:
        ours, theirs = (torch.as_tensor(x, dtype=torch.float64) for x in (ours, theirs))
        gap = (ours - theirs).abs().max().item() if ours.shape == theirs.shape else float("inf")
        agrees = gap <= bound
        self.failures += not agrees
        print(f"{name:22} {what:44} {gap:8.1e} {'<=' if agrees else 'IS OVER'} {bound:.0e}")


def load(folder: Path):
    config = transformers.AutoConfig.from_pretrained(folder)
    config.update({key: 0.0 for key in NO_DROPOUT if hasattr(config, key)})
    kind = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
    model, report = getattr(transformers, kind).from_pretrained(
        folder, config=config, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    # Llama's would withhold a part of the gradient from the token that it also pads with.
    model.get_input_embeddings().padding_idx = None
    return model


@torch.no_grad()
def forward(model, batch):
    return model(**batch, use_cache=False)


def fine_tune(model, batch, optimizer: str, lr: float) -> list[float]:
    if optimizer == "adamw":
        step = ClippedAdamW(model, AdamWSettings(lr)).step
    else:
        adafactor = transformers.Adafactor(
            model.parameters(), lr, scale_parameter=False, relative_step=False
        )

        def step():
            adafactor.step()
            adafactor.zero_grad()

    losses = []
    for _ in range(STEPS):
        loss = model(**batch, use_cache=False).loss
        loss.backward()
        step()
        losses.append(loss.item())
    return losses


def write_data(model, tokenizer, scratch: Path):
    """Data that is one batch, so that no order of examples matters; and settings that say so."""
    if model.config.is_encoder_decoder:
        file = scratch / "pairs.tsv"
        return file, data.write_pairs(file, tokenizer, 5, 4), ["train.batch_size=5"]
    if tokenizer.chat_template:
        file = scratch / "chats.jsonl"
        examples = data.write_chats(file, tokenizer, 3, 2)
        length = sum(len(example.ids) for example in examples)
        if length <= model.config.max_position_embeddings:
            return file, examples, ["train.batch_size=1", f"train.seq_len={length}"]
    file = scratch / "book.txt"
    return (
        file,
        data.write_windows(file, tokenizer, 3, 48),
        ["train.batch_size=3", "train.seq_len=48"],
    )


def check_tokenizer(checker, name, exported: Path, original) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(exported)
    checker.expect(name, "exported ids", tokenizer(SAMPLE).input_ids, original(SAMPLE).input_ids, 0)
    assert tokenizer.chat_template == original.chat_template
    assert tokenizer.eos_token_id == original.eos_token_id
    stops = transformers.GenerationConfig.from_pretrained(exported).eos_token_id
    assert original.eos_token_id in (stops if isinstance(stops, list) else [stops])


def check_folder(checker, folder: Path, scratch: Path, lr: float, all_ranks) -> None:
    name = folder.name
    model = load(folder)
    has_encoder = model.config.is_encoder_decoder
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    file, examples, sizes = write_data(model, tokenizer, scratch)
    batch = data.collate(examples, has_encoder)
    before = forward(model, batch)

    score = json.loads(checker.run("eval", folder, f"data.eval={file}", *sizes, *EXACT, "--json"))
    counted = batch["labels"] != data.IGNORED
    right = before.logits.argmax(-1) == batch["labels"]
    checker.expect(name, "loss", score["loss"], before.loss, 1e-4)
    checker.expect(name, "tokens", score["tokens"], counted.sum(), 0)
    checker.expect(name, "accuracy", score["accuracy"], right.sum() / counted.sum(), 1e-6)

    checker.run("export", folder, scratch / "copy")
    copied = forward(load(scratch / "copy"), batch)
    # Only an output layer that takes in T5's scaling is not copied bit for bit.
    checker.expect(name, "logits after import and export", copied.logits, before.logits, 1e-5)

    optimizer = "adafactor" if has_encoder else "adamw"
    losses = fine_tune(model, batch, optimizer, lr)
    assert losses[-1] < losses[0] - 0.05, losses
    after = forward(model, batch).logits.log_softmax(-1)[counted]
    for ranks in all_ranks:
        run, exported = scratch / f"run{ranks}", scratch / f"tuned{ranks}"
        checker.run(
            *("train", f"run.dir={run}", f"model.init_from={folder}", f"data.train={file}"),
            *(f"train.steps={STEPS}", f"optimizer.name={optimizer}", f"optimizer.lr={lr}"),
            *(
                "optimizer.schedule=constant",
                "model.dropout=0",
                f"data.eval={file}",
                *sizes,
                *EXACT,
            ),
            ranks=ranks,
        )
        steps = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        what = f"{STEPS} steps of {optimizer} on {ranks}:"
        checker.expect(name, f"{what} losses", [step["loss"] for step in steps], losses, 1e-4)
        checker.run("export", run, exported, "--shard-gb", model.num_parameters() * 1.5e-9)
        tuned = forward(load(exported), batch)
        checker.expect(name, f"{what} exported loss", steps[-1]["eval_loss"], tuned.loss, 1e-4)
        ours = tuned.logits.log_softmax(-1)[counted]
        checker.expect(name, f"{what} exported log p", ours, after, 2e-2)
    check_tokenizer(checker, name, exported, tokenizer)


FROM_SCRATCH = {
    "gpt2 of bytes": ["model.name=gpt2"],
    "llama of bytes": ["model.name=llama", "model.qkv_bias=true", "model.qk_norm=true"],
    "qwen2 of bytes": ["model.name=llama", "model.qkv_bias=true"],
    "t5 of bytes": ["model.name=t5"],
    "llama with a tokenizer": ["model.name=llama", "data.tokenizer={tokenizer}"],
    "t5 with moved ids": ["model.name=t5", "data.tokenizer={tokenizer}"],
}


def check_from_scratch(checker, name: str, scratch: Path) -> None:
    """Transformers gets the text, so the exported tokenizer must give troupe's ids."""
    core = tokenizers.Tokenizer.from_str(make_tokenizer("gpt2").backend_tokenizer.to_str())
    (scratch / "words").mkdir()
    core.save(str(scratch / "words/tokenizer.json"))
    (scratch / "words/generation_config.json").write_text('{"eos_token_id": 3}')
    settings = [item.format(tokenizer=scratch / "words") for item in FROM_SCRATCH[name]]
    has_encoder = "model.name=t5" in settings
    file = scratch / ("pairs.tsv" if has_encoder else "book.txt")
    text = SAMPLE.replace("\x00", "") + data.sentences(random.Random(4), 20)
    if has_encoder:
        data.write_pairs(file, make_tokenizer("t5"), 5, 2)
    else:
        file.write_bytes(text.encode())
    checker.run(
        *("train", f"run.dir={scratch / 'run'}", f"data.train={file}", f"data.eval={file}"),
        *(
            "model.layers=1",
            "model.width=32",
            "model.ffn=48",
            "train.seq_len=160",
            "train.steps=20",
        ),
        *("train.batch_size=2", "optimizer.lr=0.02", *settings, *EXACT),
    )
    loss = json.loads(checker.run("eval", scratch / "run", "--json"))["loss"]
    for dtype, bound in {"fp32": 1e-4, "bf16": 2e-2, "fp16": 3e-3}.items():
        checker.run("export", scratch / "run", scratch / dtype, "--dtype", dtype)
        tokenizer = transformers.AutoTokenizer.from_pretrained(scratch / dtype)
        if has_encoder:
            examples = data.write_pairs(file, tokenizer, 5, 2)
        else:
            ids = tokenizer(text, verbose=False).input_ids
            assert tokenizer.decode(ids) == text
            examples = data.windows(ids + [tokenizer.eos_token_id] * ("bytes" not in name), 160)
        theirs = forward(load(scratch / dtype), data.collate(examples, has_encoder)).loss
        checker.expect(name, f"loss after export in {dtype}", loss, theirs, bound)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER")
    parser.add_argument("--troupe", default="build/troupe")
    parser.add_argument("--mpirun", default="mpirun")
    parser.add_argument("--ranks", nargs="+", type=int, choices=(1, 2), default=(1, 2))
    options = parser.parse_args()
    checker = Checker([options.troupe], [options.mpirun, *TWO_RANKS, options.troupe])
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    for folder in options.folders:
        with tempfile.TemporaryDirectory() as scratch:
            check_folder(checker, folder, Path(scratch), 5e-5, options.ranks)
    if not options.folders:
        torch.set_num_threads(1)
        for name, variant in VARIANTS.items():
            with tempfile.TemporaryDirectory() as scratch:
                make_model(variant, Path(scratch, name))
                ranks = options.ranks if name in ("gpt2", "llama", "qwen3", "t5-gated") else (1,)
                check_folder(checker, Path(scratch, name), Path(scratch), 1e-3, ranks)
        for name in FROM_SCRATCH:
            with tempfile.TemporaryDirectory() as scratch:
                check_from_scratch(checker, name, Path(scratch))
    sys.exit(f"{checker.failures} comparisons failed" if checker.failures else 0)


if __name__ == "__main__":
    main()
