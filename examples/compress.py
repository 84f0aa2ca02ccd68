"""Compresses a text with the daemon's model: compress.py encode|decode <INPUT >OUTPUT

Encoding scores the text in one pass. Decoding asks for one token's odds at a time, and must get
the very same bits, so the daemon needs --deterministic. It may be busy with other work.
"""

import math
import sys
from collections.abc import Iterator

import tensord

CANDIDATES = 64
TOTAL = 1 << 24  # the shares of one choice; a vocabulary must be smaller
FLOOR = TOTAL << 16  # the coder's state stays from here to 256 times this
STATE_BYTES = 6
ESCAPE = -1  # a token that is no candidate follows it, with all ids equally likely

Share = tuple[int, int]  # start and size


def shares_of(candidates: list[tuple[int, float]]) -> dict[int, Share]:
    shares = {}
    start = 0
    for token, logprob in candidates:
        shares[token] = start, 1 + int(math.exp(logprob) * TOTAL * 0.999)
        start += shares[token][1]
    return shares | {ESCAPE: (start, TOTAL - start)}


class Coder:
    """Asymmetric numeral systems: a stack of choices, each costing its surprisal."""

    def __init__(self, data: bytes = FLOOR.to_bytes(STATE_BYTES)) -> None:
        self.stack = bytearray(data[:-STATE_BYTES])
        self.state = int.from_bytes(data[-STATE_BYTES:])

    def __bytes__(self) -> bytes:
        return bytes(self.stack) + self.state.to_bytes(STATE_BYTES)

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
                sys.exit("The input is damaged, or was made with another model or device.")
            self.state = self.state * 256 + self.stack.pop()


class Compressor:
    """The text is cut into blocks that fit the model, and each begins with its start token."""

    def __init__(self, client: tensord.Client) -> None:
        info = client.info()
        if not info.devices[0]["deterministic"]:
            sys.exit("This needs a daemon with --deterministic.")
        self.client = client
        self.start = info.models[0]["bos_token"]
        self.block = info.models[0]["context"] - 1
        self.unit = TOTAL // info.models[0]["vocabulary"]

    def choices(self, tokens: list[int]) -> Iterator[Share]:
        for first in range(0, len(tokens), self.block):
            block = tokens[first : first + self.block]
            score = self.client.score(block, bos=True, top_logprobs=CANDIDATES)
            for token, candidates in zip(block, score.top_logprobs or [], strict=True):
                shares = shares_of(candidates or [])
                yield shares.get(token, shares[ESCAPE])
                if token not in shares:
                    yield token * self.unit, self.unit

    def encode(self, text: str) -> bytes:
        tokens = self.client.tokenize(text).tokens
        if self.client.detokenize(tokens).text != text:
            sys.exit("The model's tokenizer does not keep this text whole.")
        coder = Coder()
        for share in reversed(list(self.choices(tokens))):
            coder.push(*share)
        return len(tokens).to_bytes(4) + bytes(coder)

    def next_token(self, coder: Coder, before: list[int]) -> int:
        reply = self.client.generate([self.start, *before], max_tokens=1, top_logprobs=CANDIDATES)
        assert reply.top_logprobs
        shares = shares_of(reply.top_logprobs[0])
        token = next(token for token, share in shares.items() if coder.peek() < sum(share))
        coder.pop(*shares[token])
        if token == ESCAPE:
            token = coder.peek() // self.unit
            coder.pop(token * self.unit, self.unit)
        return token

    def decode(self, data: bytes) -> str:
        coder = Coder(data[4:])
        tokens: list[int] = []
        for index in range(int.from_bytes(data[:4])):
            tokens.append(self.next_token(coder, tokens[index - index % self.block :]))
        if bytes(coder) != bytes(Coder()):
            sys.exit("The input is damaged, or was made with another model or device.")
        return self.client.detokenize(tokens).text


if __name__ == "__main__":
    if sys.argv[1:] not in (["encode"], ["decode"]):
        sys.exit(__doc__)
    with tensord.Client() as connected:
        compressor, given = Compressor(connected), sys.stdin.buffer.read()
        if sys.argv[1] == "encode":
            sys.stdout.buffer.write(compressor.encode(given.decode()))
        else:
            sys.stdout.buffer.write(compressor.decode(given).encode())
