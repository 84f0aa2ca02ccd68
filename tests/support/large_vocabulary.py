"""Makes a tokenizer whose tokens are like those of a large multilingual one, for making masks.

A mask costs by the shape of the vocabulary's trie, and by how many tokens JSON must escape. So
the kinds of token have about their shares in Qwen's. It has no merges, and suits prompts of ids.
"""

import random
import string
from collections.abc import Callable
from typing import Any

from tests.support.bpe import ALPHABET, END_TOKEN, added_token, describe_tokenizer

SYLLABLES = [a + b + c for a in ["", *"bcdfghlmnprstvw"] for b in "aeiou" for c in ["", *"nrstl"]]
SCRIPTS = [(0x430, 32), (0x627, 36), (0x5D0, 27), (0xE01, 46), (0x3041, 86), (0xAC00, 2000)]
JOINTS = ['{"', '":', '":"', '",', '","', '"}', '"},', '"]', ' "', '": "', "},", "},{", "[{", '["']

Maker = Callable[[random.Random], bytes]


def _word(pick: random.Random) -> bytes:
    stem = "".join(pick.choices(SYLLABLES, k=pick.choice([1, 2, 2, 2, 3, 3, 4])))
    start = pick.choice([" "] * 11 + [""] * 6 + ["_", ".", pick.choice("(-/\t=,")])
    return (start + (stem.title() if pick.random() < 0.3 else stem)).encode()


def _letters(pick: random.Random, first: int, count: int, most: int) -> bytes:
    codes = (first + int(count * pick.random() ** 2) for _ in range(pick.randint(1, most)))
    return "".join(map(chr, codes)).encode()


def _punctuation(pick: random.Random) -> bytes:
    marks = "".join(pick.choices(string.punctuation + '""()', k=pick.randint(1, 4)))
    return (pick.choice(["", " "]) + marks + pick.choice(["", "", "\n", "\n\n", "\r\n"])).encode()


KINDS: list[tuple[float, Maker]] = [
    (0.63, _word),
    (0.17, lambda pick: _letters(pick, 0x4E00, 9000, 3)),
    (0.15, lambda pick: pick.choice([b"", b" "]) + _letters(pick, *pick.choice(SCRIPTS), 6)),
    (0.04, _punctuation),
    (0.01, lambda pick: _letters(pick, 0x3000, 0xA000, 2)[pick.randint(0, 1) : -1]),
]


def make_tokens(count: int) -> list[bytes]:
    """The single bytes come first."""
    pick = random.Random(0)
    tokens = dict.fromkeys(bytes([byte]) for byte in ALPHABET)
    tokens |= dict.fromkeys(joint.encode() for joint in JOINTS)
    tokens |= dict.fromkeys(b" " * n + end for n in range(1, 100) for end in (b"", b"\n"))
    room = count - len(tokens)
    for share, make in KINDS:
        goal = count if make is KINDS[-1][1] else len(tokens) + int(share * room)
        while len(tokens) < goal:
            tokens[make(pick)] = None
    return list(tokens)


def describe(tokens: list[bytes], specials: tuple[str, ...] = (END_TOKEN,)) -> dict[str, Any]:
    """The content of a tokenizer.json. The special tokens follow the others."""
    spellings = [token.decode("latin-1").translate(ALPHABET) for token in tokens]
    description = describe_tokenizer(len(ALPHABET) + 1)
    description["model"]["vocab"] = {token: id for id, token in enumerate([*spellings, *specials])}
    description["added_tokens"] = [
        added_token(token, id, special=True) for id, token in enumerate(specials, len(tokens))
    ]
    return description
