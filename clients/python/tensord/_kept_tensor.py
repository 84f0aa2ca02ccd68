"""The values that the daemon keeps for a client, and the calls that make them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ._errors import Error, OpError, Unavailable
from ._host import Layout
from ._session import Call
from ._transfer import Transfers

MOST_UNRAISED = 64

_OUTPUTS = operator.itemgetter("outputs")
_clock = itertools.count(1)  # orders in-place changes and the raising of errors


def note_raised(error: Error) -> None:
    error._raised_at = next(_clock)


def _as_op_error(error: Error, label: str, is_op: Callable[[str], bool]) -> OpError:
    """The daemon's message names the op where that is not the call's own: in a graph, or late."""
    parts = error.message.split(": ")
    if parts[0].startswith("graph ~"):
        parts[0] = label  # the function's name says more than the one that it was given here
    op = next((part for part in parts if part != label and is_op(part)), label)
    message = ": ".join(parts)
    return OpError(error.code, message if op in parts else f"{op}: {message}", op)


class TensorCall(Call):
    """A call that blames its failure on the first op that failed."""

    __slots__ = ("_sources", "op", "outputs_of", "replaced", "transfers")

    def __init__(
        self,
        op: str,
        sources: list[Call],
        transfers: Transfers,
        outputs_of: Callable[[Any], Sequence[Any]] = _OUTPUTS,
    ) -> None:
        super().__init__()
        self.outputs_of = outputs_of  # finds the tensors in its result
        self.transfers = transfers  # of the connection that keeps its results
        # Until it succeeds: by output, the value that this replaces in an array, and since when.
        self.replaced: dict[int, tuple[KeptTensor, int]] | None = None
        self.op = op
        self._sources = sources  # the calls that make its inputs

    def finish(self, error: Error | None, value: Any = None) -> None:
        unraised = self.transfers.unraised
        if isinstance(error, Unavailable):
            if not unraised:
                unraised.append(error)
        elif error is not None:
            cause = next((source.error for source in self._sources if source.error), None)
            error = cause or _as_op_error(error, self.op, self.transfers.is_op)
            if cause is None and len(unraised) < MOST_UNRAISED:
                unraised.append(error)
        else:
            self.replaced = None
        self._sources = []
        super().finish(error, value)

    def outcome(self) -> Any:
        if self.error is not None:
            note_raised(self.error)
            if isinstance(self.error, Unavailable) and self.transfers.epoch.loss is not None:
                self.transfers.unraised.clear()
            elif self.error in self.transfers.unraised:
                self.transfers.unraised.remove(self.error)
        return super().outcome()


class KeptTensor:
    """One tensor in the daemon. It never changes, and is freed when its last reference goes.

    An array holds one of these at a time, and an in-place operator gives it another.
    """

    __slots__ = ("_owner", "call", "index", "known_layout", "label", "name")

    def __init__(
        self, name: str, call: TensorCall | None, index: int = 0, layout: Layout | None = None
    ) -> None:
        self.name = self.label = name  # the label is what a trace calls it
        self.call = call  # what makes it; None for a model's weight
        self.index = index  # among that call's outputs
        self.known_layout = layout
        self._owner: KeptTensor | None = None  # of the name, if that is another

    def __del__(self) -> None:
        if self.call is not None and self._owner is None:
            self.call.transfers.send_soon("free", {"names": [self.name]})

    @property
    def op(self) -> str | None:
        return self.call.op if self.call else None

    def alias(self, label: str) -> KeptTensor:
        alias = KeptTensor(self.name, self.call, self.index, self.known_layout)
        alias._owner, alias.label = self, label
        return alias

    def layout_if_known(self) -> Layout | None:
        call = self.call
        if self.known_layout is None and call is not None and call.done and call.error is None:
            self.known_layout = Layout.from_wire(call.outputs_of(call.value)[self.index])
        return self.known_layout

    def learn_layout(self, ended: Call) -> Layout:
        """From the call that makes it, or for a weight from one that describes it."""
        result = ended.outcome()
        self.known_layout = self.layout_if_known() or Layout.from_wire(result)
        return self.known_layout

    def replace(self, earlier: KeptTensor) -> None:
        """Takes the place of `earlier`, which stays on the device until this one is sure."""
        assert self.call is not None
        self.known_layout = self.known_layout or earlier.layout_if_known()
        if not self.call.done or self.call.error is not None:
            self.call.replaced = self.call.replaced or {}
            self.call.replaced[self.index] = earlier, next(_clock)

    def effective(self) -> KeptTensor:
        """Itself, or what it replaced if it has failed and the program has been told since."""
        kept = self
        while (call := kept.call) and call.error and kept.index in (call.replaced or ()):
            assert call.replaced is not None
            earlier, replaced_at = call.replaced[kept.index]
            if call.error._raised_at < replaced_at:
                break
            kept = earlier
        return kept
