"""Lets a stream go on after a reconnection, with no text twice and no splice of two samples.

The request is sent again with the same seed. What the first attempt gave is compared with what the
second gives, and dropped. If they differ, or another model gives the second, the stream fails: it
cannot take back what it has given.
"""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from ._errors import Error, Unavailable

SEED_BITS = 53  # as in a seed that the daemon chooses
PER_TOKEN = ("tokens", "logprobs", "top_logprobs")


def with_seed(args: Mapping[str, Any]) -> Mapping[str, Any]:
    """The daemon tells its own choice only at the end."""
    return args if args.get("seed") is not None else {**args, "seed": secrets.randbits(SEED_BITS)}


class _Record:
    """All that a stream has been given of one thing, and how far this attempt has come."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.at = 0


class Replay:
    def __init__(self) -> None:
        self.has_diverged = False
        self._fingerprint: str | None = None  # of the model that began it
        self._has_other_model = False
        self._is_behind = False  # this attempt has yet to repeat some of the earlier ones
        self._records = {name: _Record() for name in ("tokens", "text", "reasoning", "tool_calls")}

    def rewind(self) -> None:
        for record in self._records.values():
            record.at = 0
            self._is_behind |= bool(record.items)

    def admit(self, chunk: dict[str, Any]) -> bool:
        """Takes out of the chunk what the stream has had, and returns whether to pass it on."""
        if fingerprint := chunk.get("fingerprint"):  # in the first chunk of each attempt
            self._fingerprint = self._fingerprint or fingerprint
            if fingerprint != self._fingerprint:
                self.has_diverged = self._has_other_model = True
        if count := self._follow("tokens", chunk["tokens"]):
            chunk.update({name: chunk[name][count:] for name in PER_TOKEN if chunk.get(name)})
        for name in ("text", "reasoning"):
            if chunk.get(name):
                chunk[name] = chunk[name][self._follow(name, chunk[name]) :]
        if "tool_calls" in chunk:
            chunk["tool_calls"] = list(filter(self._trim_call, chunk["tool_calls"]))
        if not self._is_behind:
            return not self.has_diverged
        self._is_behind = any(record.at < len(record.items) for record in self._records.values())
        return not self.has_diverged and any(map(chunk.get, self._records))

    def final_error(self, error: Error | None) -> Error | None:
        """How the stream ends, given how its last attempt did."""
        if self.has_diverged or (error is None and self._is_behind):
            reason = "has another model" if self._has_other_model else "did not repeat its start"
            return Unavailable(
                f"the connection ended in the middle of the stream, and the next daemon {reason}, "
                "so it cannot go on"
            )
        return error

    def _follow(self, name: str, items: Sequence[Any]) -> int:
        """Compares them with a record, adds those past its end, and returns how many it held."""
        record = self._records[name]
        known = record.items[record.at : record.at + len(items)]
        if known and known != list(items[: len(known)]):
            self.has_diverged = True
        record.items += items[len(known) :]
        record.at += len(items)
        return len(known)

    def _trim_call(self, piece: dict[str, Any]) -> bool:
        """Returns whether any of the piece is new."""
        if "id" in piece and self._follow("tool_calls", [(piece["id"], piece["name"])]):
            del piece["id"], piece["name"]
        piece["arguments"] = piece["arguments"][self._follow("tool_calls", piece["arguments"]) :]
        return "id" in piece or bool(piece["arguments"])
