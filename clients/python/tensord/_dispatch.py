"""Turns arrays and host data into tensor calls, on whichever connection is current."""

from __future__ import annotations

import itertools
import threading
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Generic, cast

from ._base_array import A, BaseArray, Operand
from ._channel import Channel
from ._errors import Error, Unavailable
from ._host import as_number, to_host
from ._kept_tensor import KeptTensor, TensorCall, note_raised
from ._session import Call
from ._traced_number import TracedNumber
from ._transfer import Transfers
from ._variable import Owner, Variable


class Dispatcher(Owner, Generic[A]):
    _array_type: type[A]
    _borrows_memory = True  # whether a method is done with its arguments when it returns
    _attached: Channel | None = None

    @staticmethod
    @abstractmethod
    def _is_op(name: str) -> bool: ...

    def _attach(self, channel: Channel) -> None:
        self._attached = channel
        self._numbers = itertools.count()
        self._latest = Transfers(channel, self._numbers, self._is_op)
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
        array = self._array(KeptTensor(name, call, layout=tensor.layout))
        transfers.run(transfers.put(call, name, tensor), call)
        return array

    @property
    def _channel(self) -> Channel:
        if self._attached is None:
            raise Unavailable("the client is not connected: await it, or use 'async with'")
        return self._attached

    def _transfers(self) -> Transfers:
        """Those of the connection that the next call will use. Take them before any `_value_of`."""
        channel = self._channel
        channel.check_hangup()
        if self._latest.epoch is not channel.epoch:
            with self._renewal:
                if self._latest.epoch is not channel.epoch:
                    self._unraised_before = self._unraised_before or self._latest.unraised
                    self._latest = Transfers(channel, self._numbers, self._is_op)
        return self._latest

    def _value_of(self, array: Variable) -> KeptTensor:
        if array._client is not self:
            raise ValueError("the array belongs to another client: pass its numpy() instead")
        kept = array._current()
        if kept.call is not None:
            kept.call.transfers.require_kept()
        return kept

    def _array(self, kept: KeptTensor) -> A:
        return self._array_type(self, kept)

    def _launch_op(
        self, op: str, inputs: Sequence[object], attrs: Mapping[str, Any], outputs: int
    ) -> list[A]:
        return self._launch(op, "op", {"op": op, "attrs": attrs}, inputs, outputs)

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
        results = [self._array(KeptTensor(name, call, index)) for index, name in enumerate(names)]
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
        if isinstance(value, TracedNumber):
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
