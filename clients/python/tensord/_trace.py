"""The record of the ops that a function runs."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from ._dispatch import Dispatcher
from ._host import as_number
from ._kept_tensor import KeptTensor
from ._traced_number import Arguments, Source, TracedNumber, fixed_value
from ._variable import Variable

# The attributes that a graph can take from its inputs.
MAY_BE_INPUT = {
    ("adamw", "lr"),
    ("adamw", "step"),
    ("full", "value"),
    ("rand", "seed"),
    ("randn", "seed"),
}


class Trace:
    def __init__(self, client: Dispatcher[Any], arguments: Sequence[Any]) -> None:
        self.id = object()  # marks the arrays that the function makes
        self.client = client
        self.arguments = Arguments(arguments)
        self.nodes: list[dict[str, Any]] = []
        self.inputs: dict[str, Source] = {}  # by label
        self.reads_shapes = False
        self._varying: set[str] = set()  # the labels that differ from call to call

        # These are by the id of an array.
        self.placeholders: dict[int, tuple[Variable, int]] = {}  # with its index in the arguments
        self.captured: dict[int, tuple[Variable, str]] = {}  # an input, with its label
        self.fetched: dict[int, tuple[Variable, str]] = {}  # with the name of the value read
        self.changed: dict[int, tuple[Variable, KeptTensor]] = {}  # with its value before the call
        self.changed_locals: weakref.WeakValueDictionary[int, Variable]
        self.changed_locals = weakref.WeakValueDictionary()

    def placeholder(self, array: Variable, index: int) -> Variable:
        """An argument, under a label of its own: it may also be another argument, or a constant."""
        label = f"argument{index}"
        placeholder = array._holding(self.client._value_of(array).alias(label))
        self.placeholders[id(placeholder)] = placeholder, index
        self.inputs[label] = operator.itemgetter(index)
        self._varying.add(label)
        return placeholder

    def finish(self) -> None:
        """Lets go of the first call's arrays, which the graph's numbers would otherwise keep."""
        self.arguments.values = [as_number(each) for each in self.arguments.values]

    def varies(self, kept: KeptTensor) -> bool:
        return kept.label in self._varying

    def is_local(self, array: Variable) -> bool:
        return array._made_in is self.id

    def read_values(self, array: Variable) -> None:
        kept = array._current()
        if array._client is self.client and self.varies(kept):
            raise TypeError("a traced function cannot read the values of its arrays")
        if not self.is_local(array):
            self.fetched[id(array)] = array, kept.name

    def will_change(self, array: Variable) -> None:
        """Comes before each change in place."""
        if not self.is_local(array):
            self.changed.setdefault(id(array), (array, array._current()))
            return
        self.changed_locals[id(array)] = array
        if captured := self.captured.pop(id(array), None):  # every call starts from this value
            start = array._holding(array._current())
            self.inputs[captured[1]] = lambda _: start

    def undo_changes(self) -> None:
        for array, before in self.changed.values():
            array._set(before)

    def apply(
        self, op: str, inputs: Sequence[object], attrs: Mapping[str, Any], outputs: int
    ) -> list[Any]:
        """Adds a node, and runs its op."""
        recorded_attrs, attrs_now = {}, {}
        for name, value in attrs.items():
            if isinstance(value, TracedNumber) and (op, name) in MAY_BE_INPUT:
                input_label, attrs_now[name] = self._input(value)
                recorded_attrs[name] = {"input": input_label}
            else:
                recorded_attrs[name] = attrs_now[name] = fixed_value(value)
        pairs = [self._input(value) for value in inputs]
        node = {"op": op, "inputs": [recorded for recorded, _ in pairs], "attrs": recorded_attrs}
        results = self.client._launch_op(op, [now for _, now in pairs], attrs_now, outputs)
        labels = [result._kept.label for result in results]
        self._varying.update(labels)
        self.nodes.append(node | {"outputs": labels})
        return results

    def _input(self, value: Any) -> tuple[object, object]:
        """What stands for an input in the graph, and its value now."""
        if isinstance(value, TracedNumber):
            label = f"number{len(self.inputs)}"
            self.inputs[label] = value.source
            return label, value.source(self.arguments.values)
        if value is None or as_number(value) is not None:
            return as_number(value), value
        if isinstance(value, str):
            label = "constant " + value.replace(":", " ")
            self.inputs[label] = lambda _: value
            return label, value

        array = self.client.put(value)
        if self.varies(kept := array._current()):
            return kept.label, array
        _, label = self.captured.setdefault(id(array), (array, f"constant{len(self.inputs)}"))
        self.inputs[label] = lambda _: array
        return label, array
