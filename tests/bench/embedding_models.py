"""Encoders with random weights and a WordPiece vocabulary, and texts of known lengths for them."""

import functools
import random
from pathlib import Path
from typing import Any

from tests.support.bpe import added_token
from tests.support.encoder_tokenizers import BERT, BERT_TOKENS
from tests.support.encoders import make_embedder

VOCABULARY = 30_522
SHAPES: dict[str, dict[str, int]] = {
    "minilm": {"width": 384, "heads": 12, "layers": 6, "hidden": 1536},
    "bert-base": {"width": 768, "heads": 12, "layers": 12, "hidden": 3072},
    "tiny": {"width": 64, "heads": 2, "layers": 1, "hidden": 128},
}
LETTERS = "etaoinshrdlucmfwypvbgk"
ENDING_STARTS = "jqxz"  # in no other place, so that a word has only one spelling in tokens


@functools.cache
def _pieces() -> tuple[list[str], list[str]]:
    """Stems, the shortest first, and endings."""
    chooser = random.Random(0)

    def word(least: int, most: int) -> str:
        return "".join(chooser.choices(LETTERS, k=chooser.randint(least, most)))

    stems = sorted({word(2, 9) for _ in range(32_000)}, key=lambda stem: (len(stem), stem))
    endings = sorted({chooser.choice(ENDING_STARTS) + word(1, 3) for _ in range(4000)})
    return stems[: VOCABULARY - len(endings) - len(BERT_TOKENS) - 2], endings


def write_embedder(folder: Path, shape: dict[str, int]) -> Path:
    stems, endings = _pieces()
    tokens = [*BERT_TOKENS, ",", ".", *stems, *(f"##{ending}" for ending in endings)]
    model: dict[str, Any] = {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {token: index for index, token in enumerate(tokens)},
    }
    added = [added_token(token, index, special=True) for index, token in enumerate(BERT_TOKENS)]
    tokenizer = {"added_tokens": added, "model": model, **BERT}
    return make_embedder(folder, tokenizer=tokenizer, config={"vocab_size": VOCABULARY}, **shape)


def make_texts(mean_tokens: int, count: int) -> list[str]:
    """With the template, each has within half of the mean, or else the models' limit of 512. About
    one token in ten is an ending, and one in ten is punctuation."""
    stems, endings = _pieces()
    chooser = random.Random(mean_tokens)
    spread = min(mean_tokens // 2, 512 - mean_tokens)
    texts = []
    for _ in range(count):
        parts = [chooser.choice(stems).title()]
        for _ in range(mean_tokens + chooser.randint(-spread, spread) - 3):
            kind = chooser.random()
            if kind < 0.1 and parts[-1][-1].isalpha():
                parts.append(chooser.choice(endings))
            elif kind < 0.2:
                parts.append(chooser.choice(",."))
            else:
                parts.append(" " + stems[int(len(stems) * chooser.random() ** 3)])
        texts.append("".join(parts))
    return texts
