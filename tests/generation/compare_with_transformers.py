"""Usage: compare_with_transformers.py TROUPE MODELS

Fails unless troupe, in fp32, generates the tokens and the text that transformers does.
"""

import json
import subprocess
import sys

import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

TROUPE, MODELS = sys.argv[1:]
MAX_TOKENS = 20
# Threads that wait for each other waste the cores of tests that run beside this one.
torch.set_num_threads(1)


def compare(name, prompts, variants):
    folder = f"{MODELS}/{name}"
    has_encoder = "t5" in name
    loader = AutoModelForSeq2SeqLM if has_encoder else AutoModelForCausalLM
    model = loader.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    stop = model.generation_config.eos_token_id

    def expect(prompt, chat=False, system=None, beams=1, length_penalty=1.0):
        if chat or system:
            messages = [{"role": "system", "content": system}] if system else []
            messages.append({"role": "user", "content": prompt})
            prompt = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, tokenize=False
            )
        inputs = tokenizer(prompt, return_tensors="pt")
        result = model.generate(
            **inputs,
            max_new_tokens=MAX_TOKENS,
            do_sample=False,
            num_beams=beams,
            num_return_sequences=beams,
            length_penalty=length_penalty,
            output_scores=True,
            return_dict_in_generate=True,
        )
        given = 1 if has_encoder else inputs["input_ids"].shape[1]
        rows = [[*row, stop] for row in result.sequences[:, given:].tolist()]
        scores = result.sequences_scores.tolist() if beams > 1 else [0]
        return [(row[: row.index(stop)], score) for row, score in zip(rows, scores, strict=True)]

    for variant in variants:
        options = [f"--{key.replace('_', '-')}={value}" for key, value in variant.items()]
        command = [
            TROUPE,
            "generate",
            folder,
            "train.precision=fp32",
            "run.threads=1",
            "--json",
            *options,
        ]
        output = subprocess.check_output(
            [*command, f"--max-tokens={MAX_TOKENS}"], input="\n".join(prompts), text=True
        )
        for prompt, line in zip(prompts, output.splitlines(), strict=True):
            answer = json.loads(line)
            found = answer.get("beams", [answer])
            for beam, (tokens, score) in zip(found, expect(prompt, **variant), strict=True):
                text = tokenizer.decode(tokens, skip_special_tokens=True)
                context = (name, variant, prompt, beam, tokens, text, score)
                assert beam["tokens"] == tokens and beam["text"] == text, context
                assert abs(beam.get("score", 0) - score) < 1e-3, context
            print(name, variant, repr(answer["text"]))


compare("gpt2", ["The capital of France is", "def fibonacci(n):  # café ☕"], [{}, {"beams": 3}])
compare(
    "t5-small",
    ["translate English to German: The house is wonderful.", "cola sentence: He are tall."],
    [{}, {"beams": 4}, {"beams": 3, "length_penalty": 0.6}],
)
compare(
    "SmolLM2-135M-Instruct",
    ["Name the capital of France"],
    [{}, {"chat": True}, {"system": "You talk like a pirate."}],
)
