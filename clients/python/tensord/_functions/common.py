"""What the functions share."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from .._host import to_numpy
from .._indexing import normal_axes
from .._variable import Variable

# An array of either client. As an argument it may also be a number or be on the host, if another
# argument is on the device.
X: TypeAlias = Any
Axes: TypeAlias = int | Sequence[int] | None
Shape: TypeAlias = int | Sequence[int]


def owner(values: Iterable[object]) -> Variable:
    """The first of them that is on the device."""
    for value in values:
        if isinstance(value, Variable):
            return value
    raise TypeError("an argument must be a remote array: pass client.put(x)")


def op(name: str, *inputs: object, **attrs: object) -> X:
    """The result is always a new array, and never a view."""
    return owner(inputs)._op(name, *inputs, **attrs)


def arrays(*values: object) -> list[X]:
    """Puts those that are on the host beside the others."""
    return list(map(owner(values)._client.put, values))


def alike(a: X, b: X) -> tuple[X, X]:
    """Both, with the shape and the dtype that they give together."""
    return op("where", True, a, b), op("where", True, b, a)


def real(x: X) -> X:
    """Integers and bools become f32, as they do in an op that is real by nature."""
    return x * 1.0


def truth(x: X) -> X:
    if not isinstance(x, Variable):
        return to_numpy(x).astype(bool)
    return x if x._is_known_mask else op("ne", x, 0)


def reshaped(x: X, shape: Iterable[int]) -> X:
    return op("reshape", x, shape=list(shape))


def dimensions(shape: Shape) -> list[int]:
    return [operator.index(each) for each in (shape if isinstance(shape, Iterable) else [shape])]


def normal_axis(axis: int, rank: int) -> int:
    return normal_axes(operator.index(axis), rank)[0]


def along(axis: int, item: object) -> tuple[object, ...]:
    """The key that applies `item` to an axis, which counts from the front."""
    return (*[slice(None)] * axis, item)


def count_along(x: X, axis: int) -> X:
    """0, 1, 2 and so on along an axis of x, in a shape that broadcasts to x."""
    shape = [1] * x.ndim
    shape[axis] = x.shape[axis]
    return x._op("arange", shape=shape)
