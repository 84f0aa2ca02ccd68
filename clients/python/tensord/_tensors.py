"""What both clients do with tensors. Nothing here waits for a result."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from ._base_array import BaseArray
from ._channel import Channel
from ._errors import Error, Unavailable
from ._graph import TracedFunction
from ._host import as_number, dtype_name, to_host
from ._image_ops import ImageOps
from ._kept import Kept, TensorCall, note_raised
from ._ops import A, Operand
from ._session import Call
from ._trace import Number, active_trace
from ._transfer import Transfers
from ._variable import Variable

P = ParamSpec("P")
R = TypeVar("R")


def _is_op(name: str) -> bool:
    return hasattr(ImageOps, name)


class Tensors(ImageOps[A]):
    _array_type: type[A]
    _borrows_memory = True  # whether a method is done with its arguments when it returns
    _attached: Channel | None = None

    def _attach(self, channel: Channel) -> None:
        self._attached = channel
        self._numbers = itertools.count()
        self._latest = Transfers(channel, self._numbers, _is_op)
        self._renewal = threading.Lock()
        self._unraised_before: list[Error] = []  # on an earlier connection

    def put(self, data: Operand) -> A:
        """Sends a numpy array, a CPU torch tensor or nested lists to the device."""
        if isinstance(data, BaseArray):
            self._value_of(data)
            return cast(A, data)
        tensor = to_host(data, borrow=self._borrows_memory)
        transfers = self._transfers()
        call, name = TensorCall("put", [], transfers), transfers.new_name()
        array = self._array_type(self, Kept(name, call, layout=tensor.layout))
        transfers.run(transfers.put(call, name, tensor), call)
        return array

    def weight(self, name: str) -> A:
        """A loaded model's weight, such as "gpt2:wte.weight", as its checkpoint lays it out."""
        if ":" not in name:
            raise ValueError(f"a weight's name starts with its model's, as in 'gpt2:{name}'")
        return self._array_type(self, Kept(name, None))

    def op(self, name: str, /, *inputs: Operand | None, outputs: int = 1, **attrs: Any) -> list[A]:
        """Runs any op by its name, even one that is newer than this package."""
        return self._apply(name, inputs, attrs, outputs)

    def graph(self, function: Callable[P, R]) -> Callable[P, R]:
        """A decorator. The first call records the function's ops; later ones are one message.

        Arrays and numbers among the arguments are the graph's inputs. Other arguments, and any
        shape or number that the function looks at, are fixed: it is recorded for each of those.
        """
        traced = TracedFunction(self, function)

        @wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            result: R = traced(args, kwargs)
            return result

        return run

    @property
    def _channel(self) -> Channel:
        if self._attached is None:
            raise Unavailable("the client is not connected: await it, or use 'async with'")
        return self._attached

    def _transfers(self) -> Transfers:
        """Those of the connection that the next call will use. Take them before any `_value_of`."""
        channel = self._channel
        channel.look()
        if self._latest.tenure is not channel.tenure:
            with self._renewal:
                if self._latest.tenure is not channel.tenure:
                    self._unraised_before = self._unraised_before or self._latest.unraised
                    self._latest = Transfers(channel, self._numbers, _is_op)
        return self._latest

    def _value_of(self, array: Variable) -> Kept:
        if array._client is not self:
            raise ValueError("the array belongs to another client: pass its numpy() instead")
        kept = array._current()
        if kept.call is not None:
            kept.call.transfers.require_kept()
        return kept

    def _apply(
        self,
        op: str,
        inputs: Sequence[object],
        attrs: Mapping[str, Any],
        outputs: int = 1,
        label: str = "",
    ) -> list[A]:
        given = {name: value for name, value in attrs.items() if value is not None}
        for name in ("dtype", "out_dtype"):
            if name in given:
                given[name] = dtype_name(given[name])

        trace = active_trace.get()
        if trace is None or trace.client is not self:
            return self._launch(label or op, "op", {"op": op, "attrs": given}, inputs, outputs)
        node, inputs, given = trace.record(op, inputs, given)
        results = self._launch(label or op, "op", {"op": op, "attrs": given}, inputs, outputs)
        node["outputs"] = [trace.label_result(result._kept) for result in results]
        return results

    def _launch(
        self,
        label: str,
        method: str,
        args: dict[str, Any],
        inputs: Sequence[object],
        outputs: int,
        after: Call | None = None,
    ) -> list[A]:
        """Sends an `op` or a `graph_run` that keeps all its outputs."""
        transfers = self._transfers()
        sources = [after] if after else []
        args["inputs"] = [self._input(label, value, sources) for value in inputs]
        args["keep"] = names = [transfers.new_name() for _ in range(outputs)]
        call = TensorCall(label, sources, transfers)
        results = [
            self._array_type(self, Kept(name, call, index)) for index, name in enumerate(names)
        ]
        transfers.run(transfers.apply(call, method, args), call)
        return results

    def _input(self, op: str, value: object, sources: list[Call]) -> object:
        if isinstance(value, BaseArray):
            kept = self._value_of(value)
            if kept.call:
                sources.append(kept.call)
            return kept.name
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, Number):
            return value.fixed()
        if (number := as_number(value)) is not None:
            return number
        try:
            return to_host(value, borrow=self._borrows_memory)
        except TypeError as error:
            raise TypeError(f"{op}: {error}") from None

    def _send(self, transfers: Transfers, label: str, method: str, args: Mapping[str, Any]) -> Call:
        call = TensorCall(label, [], transfers)
        return transfers.run(transfers.send(call, method, args), call)

    def _start_get(self, array: Variable) -> Call:
        """The call's result is a HostTensor."""
        transfers, kept = self._transfers(), self._value_of(array)
        call = TensorCall("get", [kept.call] if kept.call else [], transfers)
        return transfers.run(transfers.get(call, kept.name, kept.layout_if_known()), call)

    def _start_describe(self, name: str) -> Call:
        transfers = self._transfers()
        call = TensorCall("get", [], transfers)
        return transfers.run(transfers.describe(call, name), call)

    def _start_sync(self) -> Call:
        transfers, call = self._transfers(), Call()
        return transfers.run(transfers.sync(call), call)

    def _finish_sync(self, call: Call) -> None:
        unraised = [*self._unraised_before, *self._latest.unraised]
        self._unraised_before.clear()
        self._latest.unraised.clear()
        for error in unraised:
            note_raised(error)
        if unraised:
            raise copy(unraised[0])
        call.outcome()
