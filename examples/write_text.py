"""Writes made-up text to try docs/language.md on.

    python examples/write_text.py FOLDER

FOLDER gets web/ and books/ with JSON Lines, a tokenizer/ that is trained on them, and their tokens as train.bin.
"""

import json
import sys
from pathlib import Path

import numpy as np
from tokenizers import ByteLevelBPETokenizer
from transformers import PreTrainedTokenizerFast

EOS = "<|endoftext|>"
PHRASES = (
    ["the heron", "a miller", "our neighbour", "the old café"],
    ["watched", "followed", "forgot", "painted"],
    ["the river.", "a lantern.", "the last train.", "every window."],
)


def documents(count, sentences, rng):
    lengths = rng.lognormal(np.log(sentences), 0.8, count).astype(int) + 1
    return [" ".join(rng.choice(words) for _ in range(length) for words in PHRASES) for length in lengths]


def main(folder):
    rng, texts = np.random.default_rng(0), []
    for name, count, sentences in [("web", 300, 4), ("books", 20, 30)]:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(2):
            texts += (own := documents(count, sentences, rng))
            lines = (json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in own)
            (folder / name / f"{number}.jsonl").write_text("".join(lines), encoding="utf-8")

    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(texts, vocab_size=320, special_tokens=[EOS], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=trained, eos_token=EOS)
    tokenizer.save_pretrained(folder / "tokenizer")
    np.array(tokenizer.encode(EOS.join(texts)), np.uint16).tofile(folder / "train.bin")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
