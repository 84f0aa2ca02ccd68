"""Numbers among a traced function's arguments, which stay inputs of its graph while they can."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._host import as_number, is_tensor, to_numpy

# Gives one of a graph's inputs, from the flattened arguments of a call.
Source = Callable[[Sequence[Any]], Any]


@dataclass
class Arguments:
    """Of the call that is traced, flattened."""

    values: Sequence[Any]
    fixed: set[int] = field(default_factory=set)  # the numbers whose values the function looked at


def fixed_value(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [fixed_value(item) for item in value]
    return value.fixed() if isinstance(value, TracedNumber) else value


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], ...]:
    def combine(left: Any, right: Any) -> Any:
        if is_tensor(left) or is_tensor(right):
            return function(fixed_value(left), fixed_value(right))
        numbers = [each for each in (left, right) if isinstance(each, TracedNumber)]
        if any(
            not isinstance(each, TracedNumber) and as_number(each) is None for each in (left, right)
        ):
            return NotImplemented

        def value(each: Any, arguments: Sequence[Any]) -> Any:
            return each.source(arguments) if isinstance(each, TracedNumber) else each

        return TracedNumber(
            numbers[0].arguments,
            lambda arguments: function(value(left, arguments), value(right, arguments)),
            frozenset().union(*(number.indices for number in numbers)),
        )

    return combine, lambda right, left: combine(left, right)


def _comparison(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def compare(left: TracedNumber, right: Any) -> Any:
        if hasattr(right, "_kept"):
            return NotImplemented
        return function(left.fixed(), fixed_value(right))

    return compare


class TracedNumber:
    """Stands for a number among a traced function's arguments, or for arithmetic on such numbers.

    It stays an input of the graph until Python needs its value, as for a branch or a shape.
    """

    def __init__(self, arguments: Arguments, source: Source, indices: frozenset[int]) -> None:
        self.arguments = arguments
        self.source = source
        self.indices = indices  # of the arguments that it depends on

    def fixed(self) -> Any:
        self.arguments.fixed |= self.indices
        return self.source(self.arguments.values)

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

    def __neg__(self) -> TracedNumber:
        return TracedNumber(self.arguments, lambda arguments: -self.source(arguments), self.indices)

    def __abs__(self) -> TracedNumber:
        return TracedNumber(
            self.arguments, lambda arguments: abs(self.source(arguments)), self.indices
        )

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
        return getattr(ufunc, method)(*fixed_value(inputs), **options)
