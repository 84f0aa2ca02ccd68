"""numpy's indexing, as slices and gathers.

Integers, slices and one array of indices need no shape, and so do not wait for one. The count
of a mask on the device decides a shape, and so is fetched.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from itertools import dropwhile
from typing import Any, NamedTuple, TypeVar

from ._host import Layout, as_number, to_numpy
from ._traced_number import TracedNumber
from ._variable import Variable

S = TypeVar("S", bound=Variable)


def normal_axes(axes: int | Sequence[int], rank: int) -> list[int]:
    """The axes, counted from the front."""
    given = [operator.index(axis) for axis in (axes if isinstance(axes, Sequence) else [axes])]
    for axis in given:
        if not -rank <= axis < rank:
            raise ValueError(f"axis {axis} is out of range for rank {rank}")
    normal = [axis % rank for axis in given]
    if len(set(normal)) < len(normal):
        raise ValueError(f"an axis is repeated in {tuple(given)}")
    return normal


def nonzero_indices(mask: S) -> list[S]:
    """For each axis, the indices of a mask's true elements."""
    count = mask._op("sum", mask)._fetch_count()
    order = mask._op("argsort", mask._op("reshape", mask._op("bitwise_not", mask), shape=[-1]))
    rest, indices = mask._op("slice", order, stop=count), []
    for size in mask._layout.shape[:0:-1]:
        indices.append(mask._op("remainder", rest, size))
        rest = mask._op("floor_divide", rest, size)
    for each in (indices := [rest, *indices[::-1]]):
        each._kept.known_layout = Layout("i64", (count,))
    return indices


def read_key(key: Any) -> list[Any]:
    """Its items, in which a mask has become an array of indices for each of its axes."""
    if isinstance(key, Variable) and key._is_mask and not key._layout.shape:
        return [_NewAxis(key._op("sum", key)._fetch_count())]
    items = [each for item in (key if isinstance(key, tuple) else [key]) for each in _read(item)]
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("an index can have only one ellipsis")
    return items


def only_axis(array: S, items: list[Any]) -> tuple[int, Any] | None:
    """The axis and the indices with which one gather takes what the items do, if there are any."""
    if any(item is None or isinstance(item, _NewAxis) for item in items):
        return None
    placed = _place(items, array._layout)
    narrowing = [pair for pair in placed if not _is_whole(pair[1])]
    if len(narrowing) != 1:
        return None
    axis, item = narrowing[0]
    if isinstance(item, slice):
        item = _cut(array._op("arange", shape=[array._layout.shape[axis]]), 0, item)
    return axis, item


def index_array(array: S, key: Any) -> S:
    return index_items(array, read_key(key))


def index_items(array: S, items: list[Any]) -> S:
    if items and isinstance(items[0], _NewAxis):
        return _cut(_insert_axes(array, [None])[0], 0, slice(items[0].size))
    picks = [at for at, item in enumerate(items) if _picks(item)]
    lists = [at for at in picks if not _is_integer(items[at])]
    are_adjacent = not picks or picks[-1] - picks[0] == len(picks) - 1

    if any(item is None for item in items):
        array, items = _insert_axes(array, items)
    picks_together = len(lists) > 1 or (bool(lists) and not are_adjacent)
    needs_shape = picks_together or any(isinstance(item, _Masked) for item in items)
    placed = _place(items, array._layout if needs_shape else array._layout_if_known())
    if picks_together:
        return _pick_together(array, placed, are_adjacent)

    # Each is taken before those that its axis is counted past.
    for axis, item in sorted(placed, key=lambda pair: -abs(pair[0])):
        array = (
            array._op("gather", array, item, axis=axis) if _picks(item) else _cut(array, axis, item)
        )
    return array


class BasicKey(NamedTuple):
    """A key with no array in it, which in numpy gives a view."""

    is_contiguous: bool
    integer_count: int | None  # None unless it has only integers


def as_basic(key: Any) -> BasicKey | None:
    items = key if isinstance(key, tuple) else (key,)
    picks = [item for item in items if _picks(item)]
    if not all(isinstance(item, TracedNumber) or type(as_number(item)) is int for item in picks):
        return None
    first, *later = [*dropwhile(_picks, (item for item in items if item is not None)), None]
    is_contiguous = getattr(first, "step", None) is None and all(
        item is None or item is Ellipsis or _is_whole(item) for item in later
    )
    return BasicKey(is_contiguous, len(items) if len(picks) == len(items) else None)


def _is_whole(item: object) -> bool:
    return isinstance(item, slice) and all(at is None for at in (item.start, item.stop, item.step))


def _is_integer(item: object) -> bool:
    return isinstance(item, (int, TracedNumber))


def _picks(item: object) -> bool:
    return not (item is None or item is Ellipsis or isinstance(item, slice))


def _read(item: Any) -> list[Any]:
    if not _picks(item) or isinstance(item, TracedNumber):
        return [item]
    if isinstance(item, Variable):
        if not item._is_mask:
            return [item]
        if not (shape := item._layout.shape):
            raise IndexError("a mask of rank 0 must be the whole index")
        return list(map(_Masked, nonzero_indices(item), shape))
    if type(number := as_number(item)) is int:
        return [number]
    indices = to_numpy(item)
    if indices.dtype.kind == "b" and indices.ndim > 0:
        return [
            _Masked(each, size) for each, size in zip(indices.nonzero(), indices.shape, strict=True)
        ]
    if indices.dtype.kind not in "iu" and indices.size > 0:
        raise IndexError(f"{item!r} is not an integer, a slice, ..., None or an array of indices")
    return [indices.astype("int64")]


class _NewAxis(NamedTuple):
    """What a mask of rank 0 gives, as the whole key."""

    size: int


class _Masked:
    """The indices that a mask keeps along one of its axes."""

    def __init__(self, indices: Any, size: int) -> None:
        self.indices = indices
        self.size = size


def _insert_axes(array: S, items: list[Any]) -> tuple[S, list[Any]]:
    """Gives the array an axis for each None, which becomes a whole slice."""
    shape = list(array._layout.shape)
    skipped = len(shape) - sum(item is not None and item is not Ellipsis for item in items)
    if skipped < 0:
        raise IndexError(f"too many indices for an array of rank {len(shape)}")
    axis = 0
    for item in items:
        if item is None:
            shape.insert(axis, 1)
        axis += skipped if item is Ellipsis else 1
    return array._op("reshape", array, shape=shape), [
        slice(None) if item is None else item for item in items
    ]


def _place(items: list[Any], layout: Layout | None) -> list[tuple[int, Any]]:
    """Pairs each item with its axis, which counts from the end after an ellipsis."""
    split = next((at for at, item in enumerate(items) if item is Ellipsis), len(items))
    placed = [*enumerate(items[:split]), *enumerate(items[split + 1 :], split + 1 - len(items))]
    if layout is None:
        return placed

    if len(placed) > len(layout.shape):
        raise IndexError(f"too many indices for an array of rank {len(layout.shape)}")
    for axis, item in placed:
        size = layout.shape[axis]
        if isinstance(item, int) and not -size <= item < size:
            raise IndexError(f"index {item} is out of range for an axis of {size}")
        if isinstance(item, _Masked) and item.size != size:
            raise IndexError(f"a mask of {item.size} does not fit an axis of {size}")
    return [(axis, item.indices if isinstance(item, _Masked) else item) for axis, item in placed]


def _cut(array: S, axis: int, item: slice) -> S:
    if _is_whole(item):
        return array
    bounds = {"start": item.start, "stop": item.stop, "step": item.step}
    given = {name: operator.index(at) for name, at in bounds.items() if at is not None}
    return array._op("slice", array, axis=axis, **given)


def _pick_together(array: S, placed: list[tuple[int, Any]], are_adjacent: bool) -> S:
    """Arrays of indices broadcast against each other, so their axes become one to gather from."""
    shape = list(array._layout.shape)
    picks = {axis % len(shape): item for axis, item in placed if _picks(item)}
    for axis, item in placed:
        if not _picks(item):
            shape[axis] = len(range(*item.indices(shape[axis])))
            array = _cut(array, axis, item)

    flat = None
    for axis, item in picks.items():
        # Gathering from 0, 1, 2... checks the indices, and counts negative ones from the end.
        checked = array._op("gather", array._op("arange", shape=[shape[axis]]), item)
        if flat is not None:
            checked = array._op("add", array._op("mul", flat, shape[axis]), checked)
        flat = checked

    rest = [axis for axis in range(len(shape)) if axis not in picks]
    place = min(picks) if are_adjacent else 0
    if not are_adjacent:
        array = array._op("transpose", array, axes=[*picks, *rest])
    merged = [shape[axis] for axis in rest]
    merged.insert(place, math.prod(shape[axis] for axis in picks))
    return array._op("gather", array._op("reshape", array, shape=merged), flat, axis=place)
