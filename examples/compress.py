"""Compresses a text with the daemon's model: compress.py encode|decode <INPUT >OUTPUT

Encoding scores the text in one pass. Decoding asks for one token's odds at a time, and must get
the very same bits, so the daemon needs --deterministic. It may be busy with other work.

The bits also depend on the release, the model, its dtype and the kind of device. So a file records
those, and has checksums of itself and of its text. It gives back that very text, or an error.
"""

import hashlib
import io
import math
import re
import sys
from collections.abc import Iterator
from typing import Any

import tensord

CANDIDATES = 64
TOTAL = 1 << 24  # the shares of one choice; a vocabulary must be smaller
FLOOR = TOTAL << 16  # the coder's state stays from here to 256 times this
STATE_BYTES = 6
ESCAPE = -1  # a token that is no candidate follows it, with all ids equally likely

# A file is MAGIC, a digest of each of its conditions, that of the text, the count of tokens, the
# coder's bytes, and a digest of all that.
MAGIC = b"TDZ1"
CONDITION_BYTES = 4
DIGEST_BYTES = 8
COUNT_BYTES = 4
OTHER_BITS = "This daemon does not compute the same bits as the one that encoded the input."

Share = tuple[int, int]  # start and size


def digest(data: bytes, size: int = DIGEST_BYTES) -> bytes:
    return hashlib.sha256(data).digest()[:size]


def conditions_of(info: tensord.Info) -> dict[str, str]:
    if not all(device["deterministic"] for device in info.devices):
        sys.exit("This needs a daemon with --deterministic.")
    kinds = {re.sub(r"^\d+ threads?, ", "", device["description"]) for device in info.devices}
    if len(kinds) > 1:
        sys.exit(f"This needs a daemon with one kind of device. It has {sorted(kinds)}.")
    model = language_model(info)
    return {
        "release": info.version,
        "model": f"{model['fingerprint']} with a context of {model['context']}",
        "dtype": model["dtype"],
        "kind of device": kinds.pop(),
    }


def language_model(info: tensord.Info) -> dict[str, Any]:
    """The one that calls get by default."""
    for model in info.models:
        if model["context"]:
            return model
    sys.exit("This needs a daemon with a language model.")


def shares_of(candidates: list[tuple[int, float]]) -> dict[int, Share]:
    shares = {}
    start = 0
    for token, logprob in candidates:
        shares[token] = start, 1 + int(math.exp(logprob) * TOTAL * 0.999)
        start += shares[token][1]
    return shares | {ESCAPE: (start, TOTAL - start)}


class Coder:
    """Asymmetric numeral systems: a stack of choices, each costing its surprisal."""

    def __init__(self, data: bytes = FLOOR.to_bytes(STATE_BYTES, "big")) -> None:
        self.stack = bytearray(data[:-STATE_BYTES])
        self.state = int.from_bytes(data[-STATE_BYTES:], "big")

    def __bytes__(self) -> bytes:
        return bytes(self.stack) + self.state.to_bytes(STATE_BYTES, "big")

    def push(self, start: int, size: int) -> None:
        while self.state >= FLOOR // TOTAL * 256 * size:
            self.state, byte = divmod(self.state, 256)
            self.stack.append(byte)
        self.state = self.state // size * TOTAL + start + self.state % size

    def peek(self) -> int:
        return self.state % TOTAL

    def pop(self, start: int, size: int) -> None:
        self.state = self.state // TOTAL * size + self.peek() - start
        while self.state < FLOOR:
            if not self.stack:
                sys.exit(OTHER_BITS)
            self.state = self.state * 256 + self.stack.pop()


class Compressor:
    """The text is cut into blocks that fit the model, and each begins with its start token."""

    def __init__(self, client: tensord.Client) -> None:
        info = client.info()
        self.client = client
        self.conditions = conditions_of(info)
        model = language_model(info)
        self.fingerprint = model["fingerprint"]
        self.start = model["bos_token"]
        self.block = model["context"] - 1
        self.vocabulary = model["vocabulary"]
        self.unit = TOTAL // self.vocabulary

    def choices(self, tokens: list[int]) -> Iterator[Share]:
        for first in range(0, len(tokens), self.block):
            block = tokens[first : first + self.block]
            score = self.client.score(block, bos=True, top_logprobs=CANDIDATES)
            if score.fingerprint != self.fingerprint:
                sys.exit("The daemon's model was changed while it encoded.")
            for token, candidates in zip(block, score.top_logprobs or [], strict=True):
                shares = shares_of(candidates or [])
                yield shares.get(token, shares[ESCAPE])
                if token not in shares:
                    yield token * self.unit, self.unit

    def encode(self, text: str) -> bytes:
        tokens = self.client.tokenize(text, add_special_tokens=False).tokens
        if self.client.detokenize(tokens).text != text:
            sys.exit("The model's tokenizer does not keep this text whole.")
        coder = Coder()
        for share in reversed(list(self.choices(tokens))):
            coder.push(*share)
        marks = b"".join(digest(it.encode(), CONDITION_BYTES) for it in self.conditions.values())
        count = len(tokens).to_bytes(COUNT_BYTES, "big")
        data = MAGIC + marks + digest(text.encode()) + count + bytes(coder)
        return data + digest(data)

    def next_token(self, coder: Coder, before: list[int]) -> int:
        reply = self.client.generate([self.start, *before], max_tokens=1, top_logprobs=CANDIDATES)
        assert reply.top_logprobs
        shares = shares_of(reply.top_logprobs[0])
        token = next(token for token, share in shares.items() if coder.peek() < sum(share))
        coder.pop(*shares[token])
        if token == ESCAPE:
            token = coder.peek() // self.unit
            if token >= self.vocabulary:
                sys.exit(OTHER_BITS)
            coder.pop(token * self.unit, self.unit)
        return token

    def decode(self, data: bytes) -> str:
        file = io.BytesIO(data[:-DIGEST_BYTES])
        if not data.startswith(MAGIC):
            sys.exit("The input was not written by this release's compress.py, or is damaged.")
        if digest(file.getvalue()) != data[-DIGEST_BYTES:]:
            sys.exit("The input is damaged, or cut short.")
        file.seek(len(MAGIC))
        for name, value in self.conditions.items():
            if file.read(CONDITION_BYTES) != digest(value.encode(), CONDITION_BYTES):
                sys.exit(f"The input was encoded with another {name}. This daemon's is {value}.")

        text_digest = file.read(DIGEST_BYTES)
        count = int.from_bytes(file.read(COUNT_BYTES), "big")
        coder = Coder(file.read())
        tokens: list[int] = []
        for index in range(count):
            tokens.append(self.next_token(coder, tokens[index - index % self.block :]))
        text = self.client.detokenize(tokens).text
        if digest(text.encode()) != text_digest:
            sys.exit(OTHER_BITS)
        return text


if __name__ == "__main__":
    if sys.argv[1:] not in (["encode"], ["decode"]):
        sys.exit(__doc__)
    given = sys.stdin.buffer.read()
    # The next daemon might compute other bits.
    with tensord.Client(reconnect_timeout=0) as connected:
        compressor = Compressor(connected)
        if sys.argv[1] == "encode":
            sys.stdout.buffer.write(compressor.encode(given.decode()))
        else:
            sys.stdout.buffer.write(compressor.decode(given).encode())
