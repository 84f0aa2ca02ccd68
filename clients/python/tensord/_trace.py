"""The record of the ops that a function runs."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ._host import as_number, is_tensor, to_numpy
from ._kept import Kept

if TYPE_CHECKING:
    from ._tensors import Tensors
    from ._variable import Variable

# The attributes that a graph can take from its inputs.
MAY_BE_INPUT = {
    ("adamw", "lr"),
    ("adamw", "step"),
    ("full", "value"),
    ("rand", "seed"),
    ("randn", "seed"),
}

# Gives one of a graph's inputs, from the flattened arguments of a call.
Source = Callable[[Sequence[Any]], Any]

active_trace: ContextVar[Trace | None] = ContextVar("active_trace", default=None)


@contextmanager
def tracing(trace: Trace | None) -> Iterator[None]:
    token = active_trace.set(trace)
    try:
        yield
    finally:
        active_trace.reset(token)


class Trace:
    def __init__(self, client: Tensors[Any], arguments: Sequence[Any]) -> None:
        self.id = object()  # marks the arrays that the function makes
        self.client = client
        self.arguments = arguments
        self.nodes: list[dict[str, Any]] = []
        self.inputs: dict[str, Source] = {}  # by label
        self.fixed_numbers: set[int] = set()  # the arguments whose values the function looked at
        self.reads_shapes = False
        self._varying: set[str] = set()  # the labels that differ from call to call

        # These are by the id of an array.
        self.stand_ins: dict[int, tuple[Variable, int]] = {}  # with its index in the arguments
        self.captured: dict[int, tuple[Variable, str]] = {}  # an input, with its label
        self.fetched: dict[int, tuple[Variable, str]] = {}  # with the name of the value read
        self.changed: dict[int, tuple[Variable, Kept]] = {}  # with its value before the call
        self.changed_locals: weakref.WeakValueDictionary[int, Variable]
        self.changed_locals = weakref.WeakValueDictionary()

    def stand_in(self, array: Variable, index: int) -> Variable:
        """An argument, under a label of its own: it may also be another argument, or a constant."""
        label = f"argument{index}"
        stand_in = array._holding(self.client._value_of(array).alias(label))
        self.stand_ins[id(stand_in)] = stand_in, index
        self.inputs[label] = operator.itemgetter(index)
        self._varying.add(label)
        return stand_in

    def finish(self) -> None:
        """Lets go of the first call's arrays, which the graph's numbers would otherwise keep."""
        self.arguments = [each if as_number(each) is not None else None for each in self.arguments]
        self.stand_ins, self.changed = {}, {}

    def varies(self, kept: Kept) -> bool:
        return kept.label in self._varying

    def is_local(self, array: Variable) -> bool:
        return array._made_in is self.id

    def label_result(self, kept: Kept) -> str:
        self._varying.add(kept.label)
        return kept.label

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

    def record(
        self, op: str, inputs: Sequence[object], attrs: Mapping[str, Any]
    ) -> tuple[dict[str, Any], list[object], dict[str, Any]]:
        """Adds a node. Returns it, and the inputs and attributes to run the op with now."""
        recorded_attrs, attrs_now = {}, {}
        for name, value in attrs.items():
            if isinstance(value, Number) and (op, name) in MAY_BE_INPUT:
                label, attrs_now[name] = self._input(value)
                recorded_attrs[name] = {"input": label}
            else:
                recorded_attrs[name] = attrs_now[name] = _fixed(value)
        pairs = [self._input(value) for value in inputs]
        node = {"op": op, "inputs": [label for label, _ in pairs], "attrs": recorded_attrs}
        self.nodes.append(node)
        return node, [value for _, value in pairs], attrs_now

    def _input(self, value: Any) -> tuple[object, object]:
        """What stands for an input in the graph, and its value now."""
        if isinstance(value, Number):
            label = f"number{len(self.inputs)}"
            self.inputs[label] = value.source
            return label, value.source(self.arguments)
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


def _fixed(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_fixed(item) for item in value]
    return value.fixed() if isinstance(value, Number) else value


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], ...]:
    def combine(left: Any, right: Any) -> Any:
        if is_tensor(left) or is_tensor(right):
            return function(_fixed(left), _fixed(right))
        numbers = [each for each in (left, right) if isinstance(each, Number)]
        if any(not isinstance(each, Number) and as_number(each) is None for each in (left, right)):
            return NotImplemented

        def value(each: Any, arguments: Sequence[Any]) -> Any:
            return each.source(arguments) if isinstance(each, Number) else each

        return Number(
            numbers[0].trace,
            lambda arguments: function(value(left, arguments), value(right, arguments)),
            frozenset().union(*(number.indices for number in numbers)),
        )

    return combine, lambda right, left: combine(left, right)


def _comparison(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def compare(left: Number, right: Any) -> Any:
        if hasattr(right, "_kept"):
            return NotImplemented
        return function(left.fixed(), _fixed(right))

    return compare


class Number:
    """Stands for a number among a traced function's arguments, or for arithmetic on such numbers.

    It stays an input of the graph until Python needs its value, as for a branch or a shape.
    """

    def __init__(self, trace: Trace, source: Source, indices: frozenset[int]) -> None:
        self.trace = trace
        self.source = source
        self.indices = indices  # of the arguments that it depends on

    def fixed(self) -> Any:
        self.trace.fixed_numbers |= self.indices
        return self.source(self.trace.arguments)

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)

    def __neg__(self) -> Number:
        return Number(self.trace, lambda arguments: -self.source(arguments), self.indices)

    def __abs__(self) -> Number:
        return Number(self.trace, lambda arguments: abs(self.source(arguments)), self.indices)

    def __bool__(self) -> bool:
        return bool(self.fixed())

    def __index__(self) -> int:
        return operator.index(self.fixed())

    def __int__(self) -> int:
        return int(self.fixed())

    def __float__(self) -> float:
        return float(self.fixed())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.fixed(), digits)

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __format__(self, specification: str) -> str:
        return format(self.fixed(), specification)

    def __repr__(self) -> str:
        return repr(self.fixed())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return to_numpy(self.fixed())

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*_fixed(inputs), **options)
