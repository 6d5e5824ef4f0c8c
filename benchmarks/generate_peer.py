"""Greedy generation with transformers, as its users call it.

As a program, with a model's folder and a prompt, it prints the first token and ends at once.
"""

import os
import sys
from typing import Any

import torch
import transformers

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16}


class Peer:
    def __init__(self, folder: str, precision: str | None = None) -> None:
        """Without a precision, it is that of the model's files."""
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        has_encoder = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
        loader: Any = (
            transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
        )
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
        self.model = loader.from_pretrained(
            folder, dtype=PRECISIONS[precision] if precision else "auto"
        )
        self.model.generation_config.eos_token_id = None

    def generate(self, prompt: str, count: int) -> str:
        """Exactly `count` tokens: none stops it."""
        inputs = self.tokenizer(prompt, return_tensors="pt")
        with torch.inference_mode():
            ids = self.model.generate(**inputs, max_new_tokens=count, do_sample=False)[0]
        given = 1 if self.model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        if len(ids) - given != count:
            sys.exit(f"transformers made {len(ids) - given} tokens, not {count}")
        return str(self.tokenizer.decode(ids[given:]))


if __name__ == "__main__":
    print(Peer(sys.argv[1]).generate(sys.argv[2], 1), flush=True)
    os._exit(0)
