"""Texts that tokenizers get wrong, and a comparison with Hugging Face's `tokenizers`."""

import functools
import random
import sys
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest
import tokenizers

import tensord

# From 1.0, `tokenizers` reports no offsets, and a tokenizer must be compiled before it encodes.
_COMPILES = hasattr(tokenizers.Tokenizer, "compile")
FIELDS = [
    "tokens",
    pytest.param("offsets", marks=pytest.mark.skipif(_COMPILES, reason="needs tokenizers < 1")),
]

AWKWARD = [
    "",
    " ",
    "y is ?",
    "a\0b\0\0 \0",
    "one\r\ntwo\r\n\r\nthree\n\n\n",
    "\tindented\t\twith \t tabs\t",
    "no\u00a0break \u00a0 \u202fspaces\u3000\u2028here\u0085 ",
    "a \u180e\u180e b \u200b c \x1c\x1f d \ufeff",  # these only look like white space
    "  runs   of    spaces     ",
    "it's they've I'm we'll he'd don't you're IT'S ''s 'x ’s",
    "3.14 1,000,000 x2 ٣٤٥ Ⅻ ½ ²",
    "Привет, мир! Ελληνικά עברית العربية हिन्दी ไทย",
    "你好，世界。こんにちは 안녕하세요",
    "👩‍👩‍👧 🇫🇷🙂 e\u0301 \U0010ffff \ufffd",
    "<|endoftext|>",
    "a <|endoftext|> b<|endoftext|><|endoftext|>\n<|endoftext <|<|endoftext|>|>",
]

_FRAGMENTS = [
    *" \t\n\r\0\u00a0\u2003'.,_1é한🙂\u0301",
    *["  ", " ", " ", "'s", "'ll", "the", "ing", "a", "aa", "Hello", "42", "<|endoftext|>", "<|"],
]


@functools.cache
def old_characters() -> str:
    """All of Unicode 3.2, on whose letters and digits every later version agrees."""
    category = unicodedata.ucd_3_2_0.category
    characters = map(chr, range(sys.maxunicode + 1))
    return "".join(each for each in characters if category(each) not in ("Cn", "Co", "Cs"))


def every_character() -> str:
    """All of the planes that have text, assigned or not."""
    codes = [*range(0xD800), *range(0xE000, 0x33500), *range(0xE0000, 0xE0200)]
    return "".join(map(chr, codes))


def sampled_texts(before: str, after: str) -> list[str]:
    """Texts that have every character between these, but only some ideographs and Hangul."""
    characters = _sampled_characters()
    return [
        "".join(f"{before}{each}{after}" for each in characters[start : start + 2000])
        for start in range(0, len(characters), 2000)
    ]


@functools.cache
def _sampled_characters() -> list[str]:
    # Those are most of the planes' length, and their blocks begin and end on these.
    return [
        each
        for each in every_character()
        if ord(each) % 16 in (0, 15)
        or not unicodedata.name(each, "").startswith(("CJK U", "HANGUL S"))
    ]


def random_texts(count: int, extra: Iterable[str] = ()) -> list[str]:
    """Seeded mixtures of any script, awkward fragments and `extra` ones."""
    generator = random.Random(0)
    sources = [_FRAGMENTS, list(extra) or _FRAGMENTS, old_characters()[:12000], old_characters()]

    def fragment() -> str:
        return generator.choice(generator.choices(sources, weights=[8, 4, 2, 1])[0])

    return ["".join(fragment() for _ in range(generator.randint(1, 24))) for _ in range(count)]


def assert_same_as_peer(
    client: tensord.Client, file: Path, texts: Iterable[str], field: str, special: bool = True
) -> None:
    """Checks one of FIELDS of `tokenize` against the tokenizer.json at `file`."""
    peer: Any = tokenizers.Tokenizer.from_file(str(file))
    if _COMPILES:
        encode = functools.partial(peer.compile().encode, encode_special_tokens=not special)
    else:
        peer.encode_special_tokens = not special
        encode = peer.encode
    for text in texts:
        expected = encode(text).ids if field == "tokens" else encode(text).offsets
        assert getattr(client.tokenize(text, special=special), field) == expected, ascii(text[:200])
