"""Texts and small tokenizers for comparing troupe with `tokenizers`."""

import io
import json
import random
from pathlib import Path

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from tokenizers import processors as post

ROOT = Path(__file__).resolve().parents[2]
PROSE = (ROOT / "docs/architecture.md").read_text()
CODE = (ROOT / "core/file_system.cpp").read_text() + Path(__file__).read_text()
SCRIPTS = [
    "Größe, naïve café, Ångström, cafe\u0301, \u212b, ﬁne ﬂour, ½ ² Ⅷ",
    "Съешь же ещё этих булок. Γειά σου, κόσμε!",  # noqa: RUF001
    "你好，世界。吾輩は猫である。ｶﾞｷﾞ ＡＢＣ１２３ 안녕하세요 \u1112\u1161\u11ab",  # noqa: RUF001
    "مرحبا بالعالم ٣٤٥ שָׁלוֹם नमस्ते दुनिया १२३ สวัสดีครับ",
    "👩‍👩‍👧‍👦 👍🏽 🇩🇪 ❤️ ™️ 1️⃣ 🫩",
]
SPACES = [*"\t\n\v\f\r\x1c\x1f \x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff"]
SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<s>", "</s>", "<unk>", "<extra_id_7>"]
ATOMS = [
    *SPACES,
    *SPECIALS,
    *[" ", " ", " ", "  ", "\r\n", "\n\n", "▁", "\0", "\x01", "<|", "|>", "<mask>", "<think>"],
    *["'", "'s", "'S", "'ll", "'Ll", "'re", "'\u017f", "'d", "...", "------", "000000", "=", "!"],
    *["the", "The", "a", "rank", "e", "1", "23", "4567", "\u0301", "\u0323", "\u0338", "\u200d"],
    *"".join(SCRIPTS),
]
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA_MARKERS = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]


def random_texts(seed, count):
    dice = random.Random(seed)
    texts = []
    for _ in range(count):
        # Few atoms at a time, so that they meet often.
        atoms = dice.sample(ATOMS, dice.choice([3, 8, 40])) + dice.sample(ATOMS[:60], 4)
        texts.append("".join(dice.choices(atoms, k=dice.choice([1, 3, 10, 40, 200]))))
    return texts


def texts(count):
    edges = ["", " ", "a" * 3000, " " * 500 + "x", "." * 257, "0" * 100]
    return [PROSE[:3000], CODE[:3000], *SCRIPTS, *edges, *random_texts(1, count)]


def every_code_point(form, limit=0x110000):
    codes = [c for c in range(limit) if not 0xD800 <= c < 0xE000]
    blocks = (codes[at : at + 512] for at in range(0, len(codes), 512))
    return ["".join(form.format(chr(c)) for c in block) for block in blocks]


def training_text():
    texts = [PROSE, CODE, *SCRIPTS, *random_texts(2, 150)]
    for special in [*SPECIALS, "<mask>", "<think>", "\0"]:
        texts = [text.replace(special, "") for text in texts]
    return texts


def byte_level(splitters, specials, normalizer=None, ignore_merges=False):
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre.Sequence(splitters)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=2500, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(training_text(), trainer)
    tokenizer.add_special_tokens(specials)
    return tokenizer


def split_by(pattern):
    plain = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return [pre.Split(Regex(pattern), "isolated"), plain]


def frame(tokenizer, template, token):
    tokens = [(token, tokenizer.token_to_id(token))]
    framing = post.TemplateProcessing(single=template, special_tokens=tokens)
    tokenizer.post_processor = post.Sequence([post.ByteLevel(), framing])
    return tokenizer


def llama3():
    pattern = QWEN_PATTERN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
    trained = byte_level(split_by(pattern), [*LLAMA_MARKERS, *SPECIALS], ignore_merges=True)
    # Without its last merges, some words are tokens that only ignore_merges reaches.
    spec = json.loads(trained.to_str())
    del spec["model"]["merges"][-500:]
    return frame(Tokenizer.from_str(json.dumps(spec)), "<|begin_of_text|> $A", LLAMA_MARKERS[0])


def qwen():
    tokenizer = byte_level(split_by(QWEN_PATTERN), SPECIALS, norm.NFC())
    tokenizer.add_tokens([AddedToken("<think>", normalized=False), "</think>", "caf\u00e9"])
    return tokenizer


def smollm():
    splitters = [pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=False)]
    return byte_level(splitters, SPECIALS)


def prefixed():
    stripping = [AddedToken("<mask>", lstrip=True), AddedToken("<s>", rstrip=True)]
    return byte_level([pre.ByteLevel(add_prefix_space=True)], stripping)


def sentencepiece_model(kind):
    like_llama = {
        "model_type": "bpe",
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
    }
    like_t5 = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line for text in training_text() for line in text.split("\n")),
        model_writer=model,
        vocab_size=900,
        num_threads=1,
        minloglevel=2,
        **(like_llama if kind == "llama" else like_t5),
    )
    return model.getvalue()


def t5(model, flan=False):
    proto = sentencepiece_model_pb2.ModelProto.FromString(model)
    extra_ids = [f"<extra_id_{i}>" for i in reversed(range(100))]
    pieces = [(p.piece, p.score) for p in proto.pieces] + [(text, 0.0) for text in extra_ids]
    tokenizer = Tokenizer(models.Unigram(pieces, 2))
    table = norm.Precompiled(proto.normalizer_spec.precompiled_charsmap)
    if flan:
        runs = norm.Replace(Regex(" {2,}"), "▁")
        tokenizer.normalizer = norm.Sequence([table, norm.Strip(left=False), runs])
        tokenizer.pre_tokenizer = pre.Metaspace()
    else:
        tokenizer.normalizer = table
        tokenizer.pre_tokenizer = pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()])
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens(["<pad>", "</s>", "<unk>", *extra_ids])
    return frame(tokenizer, "$A </s>", "</s>")


def llama2(model, legacy=True):
    pieces = [p.piece for p in sentencepiece_model_pb2.ModelProto.FromString(model).pieces]
    vocab = {piece: index for index, piece in enumerate(pieces)}
    halves = ((p[:i], p[i:]) for p in pieces for i in range(1, len(p)))
    merges = [(left, right) for left, right in halves if left in vocab and right in vocab]
    merges.sort(key=lambda pair: (vocab["".join(pair)], -len(pair[0])))
    bpe = models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(bpe)
    if legacy:
        tokenizer.normalizer = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    unmark = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*unmark, decoders.Strip(" ", left=1)])
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    return frame(tokenizer, "<s> $A", "<s>")
