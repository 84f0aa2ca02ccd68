"""Lets a stream go on after a reconnection, with no text twice and no splice of two samples.

The request is sent again with the same seed. What the first attempt gave is compared with what the
second gives, and dropped. If they differ, or another model gives the second, the stream fails: it
cannot take back what it has given.
"""

import secrets
from collections.abc import Mapping
from typing import Any

from ._errors import Error, Unavailable

SEED_BITS = 53  # as in a seed that the daemon chooses
PER_TOKEN = ("tokens", "logprobs", "top_logprobs")


def with_seed(args: Mapping[str, Any]) -> Mapping[str, Any]:
    """The daemon tells its own choice only at the end."""
    return args if args.get("seed") is not None else {**args, "seed": secrets.randbits(SEED_BITS)}


class Replay:
    def __init__(self) -> None:
        self.has_diverged = False
        self._fingerprint: str | None = None  # of the model that began it
        self._has_other_model = False
        self._text = ""  # all that the stream has been given
        self._tokens: list[int] = []
        self._text_due = ""  # the part of that which this attempt has yet to repeat
        self._tokens_due: list[int] = []

    def rewind(self) -> None:
        self._text_due, self._tokens_due = self._text, self._tokens.copy()

    def admit(self, chunk: dict[str, Any]) -> bool:
        """Takes out of the chunk what the stream has had, and returns whether to pass it on."""
        if fingerprint := chunk.get("fingerprint"):  # in the first chunk of each attempt
            self._fingerprint = self._fingerprint or fingerprint
            if fingerprint != self._fingerprint:
                self.has_diverged = self._has_other_model = True
        if self.has_diverged or ((self._tokens_due or self._text_due) and not self._trim(chunk)):
            return False
        self._text += chunk["text"]
        self._tokens += chunk["tokens"]
        return True

    def final_error(self, error: Error | None) -> Error | None:
        """How the stream ends, given how its last attempt did."""
        if self.has_diverged or (error is None and (self._tokens_due or self._text_due)):
            reason = "has another model" if self._has_other_model else "did not repeat its start"
            return Unavailable(
                f"the connection ended in the middle of the stream, and the next daemon {reason}, "
                "so it cannot go on"
            )
        return error

    def _trim(self, chunk: dict[str, Any]) -> bool:
        count = min(len(chunk["tokens"]), len(self._tokens_due))
        size = min(len(chunk["text"]), len(self._text_due))
        if (
            chunk["tokens"][:count] != self._tokens_due[:count]
            or chunk["text"][:size] != self._text_due[:size]
        ):
            self.has_diverged = True
            return False
        self._text_due, self._tokens_due = self._text_due[size:], self._tokens_due[count:]
        chunk["text"] = chunk["text"][size:]
        for name in PER_TOKEN:
            if chunk.get(name) is not None:
                chunk[name] = chunk[name][count:]
        return bool(chunk["text"] or chunk["tokens"])
