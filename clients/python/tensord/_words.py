"""The surprisal of words, from that of their tokens."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

_NATS_IN = {"bits": math.log(2), "nats": 1.0}


@dataclass(slots=True)
class Word:
    text: str
    start: int  # the scored text's [start:end] is `text`
    end: int
    tokens: range  # indexes into the score's lists
    surprisal: float | None  # None unless every one of its tokens was scored


def words_of(
    text: str, offsets: Sequence[tuple[int, int]], logprobs: Sequence[float | None], unit: str
) -> list[Word]:
    if unit not in _NATS_IN:
        raise ValueError(f"unit is {unit!r}; it must be 'bits' or 'nats'")
    scored = max((end for _, end in offsets), default=0)
    # An offset leaves out the accents that a normalizer joined to its last letter.
    joined = [len(unicodedata.normalize("NFKC", each)) for each in (text[:scored], text.rstrip())]
    if scored > len(text) or joined[1] > joined[0]:
        raise ValueError(f"the text has {len(text)} characters, but the scored one had {scored}")

    # The tokens that a template adds around the text are at (0, 0), and belong to no word.
    own = [index for index, (_, end) in enumerate(offsets) if end > 0]
    token, last = (own[0], own[-1] + 1) if own else (0, 0)
    words = []
    for match in re.finditer(r"\S+", text):
        first = token
        while token < last and offsets[token][0] < match.end():
            token += 1
        values = [value for value in logprobs[first:token] if value is not None]
        is_scored = 0 < len(values) == token - first
        surprisal = -math.fsum(values) / _NATS_IN[unit] if is_scored else None
        words.append(Word(match[0], match.start(), match.end(), range(first, token), surprisal))
    return words
