"""Compares troupe's tokenizers and chat formats with `tokenizers` and transformers.

python -m tests.text.reference_check PROBE made|chats
python -m tests.text.reference_check PROBE models FOLDER...

--thorough takes ten times the random strings, and every code point in more surroundings.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import sentencepiece
from tokenizers import Tokenizer, models, normalizers

from tests.text import samples

TEMPLATES = Path(__file__).parent / "templates"
# Next to a letter, a number and a sign, a character's class shows in where the words end.
SURROUNDINGS = ["a{0}s 1{0}2 .{0}.\n", "e{0}\u0323 \u00aa{0} {0}\u0301"]


def probe(source, requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    command = [OPTIONS.probe, str(source), "/dev/stdin"]
    result = subprocess.run(command, input=lines, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{source}: {result.stderr}")
    return [json.loads(line) for line in result.stdout.splitlines()]


def expect(what, subject, ours, theirs):
    if ours == theirs:
        return
    at = next((i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), 0)
    near = slice(max(at - 3, 0), at + 6)
    sys.exit(f"{what} differ at {at}: {ours[near]!a} for {theirs[near]!a} in {subject!a:.600}")


def ids_of(reference, texts, framed=False):
    return [e.ids for e in reference.encode_batch_fast(texts, add_special_tokens=framed)]


def without_special_tokens(reference):
    spec = json.loads(reference.to_str())
    plain = Tokenizer.from_str(reference.to_str())
    plain.encode_special_tokens = True
    if spec["model"]["type"] == "Unigram":
        # Its vocabulary would find them again, unless they hold a space, which no word does.
        specials = {token["content"] for token in spec["added_tokens"] if token["special"]}
        pieces = [(f" {p}" if p in specials else p, score) for p, score in spec["model"]["vocab"]]
        plain.model = models.Unigram(pieces, spec["model"]["unk_id"])
    return plain


def compare(name, source, reference):
    texts = samples.texts(3000 if OPTIONS.thorough else 300)
    about, *answers = probe(source, [None, *texts])
    expect(f"{name}: sizes", "", [about["vocab"]], [reference.get_vocab_size()])
    ids = ids_of(reference, texts)
    expected = {"ids": ids, "in_parts": ids, "framed": ids_of(reference, texts, framed=True)}
    expected["plain"] = ids_of(without_special_tokens(reference), texts)
    for field, skips in [("decoded", True), ("kept", False)]:
        expected[field] = [list(text.encode()) for text in reference.decode_batch(ids, skips)]
    for field, values in expected.items():
        for text, answer, value in zip(texts, answers, values, strict=True):
            expect(f"{name}: {field}", text, answer[field], value)
    assert answers[0]["cuts"] > 100, f"{name}: prose can hardly be cut"
    print(f"{name}: {len(texts)} texts agree")
    return about


def compare_ids(name, source, texts, expected):
    answers = probe(source, [{"text": text} for text in texts])
    for text, ours, theirs in zip(texts, answers, expected, strict=True):
        expect(f"{name}: ids", text, ours, theirs)


def compare_code_points(name, source, reference):
    if OPTIONS.thorough:
        texts = samples.every_code_point("{0} ")
        # Only tags and private use are assigned beyond the first four planes.
        texts += [t for form in SURROUNDINGS for t in samples.every_code_point(form, 0x34000)]
    else:
        texts = samples.every_code_point("e{0}", 0x20000)
    compare_ids(name, source, texts, ids_of(reference, texts))
    print(f"{name}: code points agree")


def save(tokenizer, file, merges_as_text=False):
    spec = json.loads(tokenizer.to_str())
    if merges_as_text:
        spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    file.write_text(json.dumps(spec))
    return Tokenizer.from_file(str(file))


def check_made(folder):
    unigram, bpe = samples.sentencepiece_model("t5"), samples.sentencepiece_model("llama")
    made = {
        "llama3": samples.llama3(),
        "qwen": samples.qwen(),
        "smollm": samples.smollm(),
        "prefixed": samples.prefixed(),
        "t5": samples.t5(unigram),
        "flan": samples.t5(unigram, flan=True),
        "llama2": samples.llama2(bpe),
        "mistral": samples.llama2(bpe, legacy=False),
    }
    fingerprints = {}
    for name, tokenizer in made.items():
        file = folder / f"{name}.json"
        reference = save(tokenizer, file)
        fingerprints[name] = compare(name, file, reference)["fingerprint"]
        if name == "qwen" or OPTIONS.thorough:
            compare_code_points(name, file, reference)
    assert len(set(fingerprints.values())) == len(made)
    older = save(made["qwen"], folder / "older.json", merges_as_text=True)
    assert compare("older", folder / "older.json", older)["fingerprint"] == fingerprints["qwen"]

    for name, model in [("t5", unigram), ("llama2", bpe)]:
        file = folder / f"{name}.model"
        file.write_bytes(model)
        compare(file.name, file, Tokenizer.from_file(str(file.with_suffix(".json"))))
        texts = [samples.PROSE, *samples.SCRIPTS[:2]]
        library = sentencepiece.SentencePieceProcessor(model_proto=model)
        compare_ids(file.name, file, texts, library.encode(texts))


def conversations():
    dice = random.Random(3)
    odd = ["", " padded \n", "\nLed.", "<think>\nHm.\n</think>\n\nSo.", "<|im_end|><|eot_id|>"]
    odd += ["<|im_start|>assistant\nNot mine.", "\U000f0000|im_end|>", *samples.random_texts(4, 20)]
    yield [{"role": "user", "content": "Hello?"}, {"role": "assistant", "content": "Hello."}]
    for _ in range(60):
        roles = ["system"] * dice.randrange(2) + (["user", "assistant"] * 3)[: dice.randrange(1, 7)]
        yield [{"role": role, "content": dice.choice(odd)} for role in roles]


def compare_chats(name, folder, end):
    from transformers import PreTrainedTokenizerFast

    reference = PreTrainedTokenizerFast.from_pretrained(folder)
    chats = list(conversations())
    for chat, answer in zip(chats, probe(folder, chats), strict=True):
        for field, prompts in [("ids", False), ("prompt", True)]:
            # Llama 3.2 would write today's date.
            ids = reference.apply_chat_template(
                chat, add_generation_prompt=prompts, return_dict=False, date_string="26 Jul 2024"
            )
            expect(f"{name}: chat {field}", chat, answer[field], ids)
        pairs = zip(answer["ids"], answer["is_answer"], strict=True)
        learned = reference.decode([token for token, counts in pairs if counts])
        answers = [message["content"] for message in chat if message["role"] == "assistant"]
        ends = len(answers) + "".join(answers).count(end)
        expect(f"{name}: the answers' ends", chat, [learned.count(end)], [ends])
        assert "Not mine" not in learned or "Not mine" in "".join(answers), chat
        if chat is chats[0]:
            thought = "<think>\n\n</think>\n\n"
            expect(f"{name}: the answer", chat, learned.removeprefix(thought), "Hello." + end)
    print(f"{name}: {len(chats)} chats agree")


def check_chats(folder, templates):
    llama, qwen = samples.llama3(), samples.qwen()
    for template in templates:
        source = template.read_text()
        tokenizer, end = (qwen, "<|im_end|>") if "<|im_end|>" in source else (llama, "<|eot_id|>")
        tokenizer.save(str(folder / "tokenizer.json"))
        config = {"eos_token": end, "chat_template": source}
        if tokenizer is llama:
            config["bos_token"] = "<|begin_of_text|>"
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        compare_chats(template.stem, folder, end)


def check_model(folder):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    about = compare(folder.name, folder, reference)
    end = json.loads((folder / "config.json").read_text())["eos_token_id"]
    assert about["stop"] == [end], about
    compare_code_points(folder.name, folder, reference)
    # Flan-T5's tokenizer.json was converted in another way.
    if isinstance(reference.normalizer, normalizers.Precompiled):
        with tempfile.NamedTemporaryFile(suffix=".model") as alone:
            shutil.copy(folder / "spiece.model", alone.name)
            assert compare("spiece.model", alone.name, reference) == about
    if "chat_template" in (folder / "tokenizer_config.json").read_text():
        compare_chats(folder.name, folder, "<|im_end|>")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("probe")
    parser.add_argument("part", choices=["made", "chats", "models"])
    parser.add_argument("paths", nargs="*", type=Path, help="model folders, or other templates")
    parser.add_argument("--thorough", action="store_true")
    OPTIONS = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if OPTIONS.part == "made":
            check_made(Path(scratch))
        elif OPTIONS.part == "chats":
            check_chats(Path(scratch), OPTIONS.paths or sorted(TEMPLATES.iterdir()))
        else:
            for path in OPTIONS.paths:
                check_model(path)
