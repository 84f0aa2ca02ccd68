"""Sorting and searching. Where the values decide a result's shape, one count is fetched."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .._host import as_number
from .._indexing import nonzero_indices
from . import shapes
from .common import X, arrays, normal_axis, op, owner, reshaped, truth
from .elementwise import isnan


def sort(x: X, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> X:
    """Every sort is stable."""
    if axis is None:
        return sort(x.flatten(), descending=descending)
    if descending:
        return shapes.take_along_axis(x, argsort(x, axis, descending=True), axis)
    return op("sort", x, axis=axis)


def argsort(x: X, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> X:
    if axis is None:
        return argsort(x.flatten(), descending=descending)
    if descending:
        return x.shape[axis] - 1 - shapes.flip(argsort(shapes.flip(x, axis), axis), axis)
    return op("argsort", x, axis=axis)


def nonzero(x: X, /) -> tuple[X, ...]:
    if x.ndim == 0:
        raise ValueError("nonzero takes an array of rank 1 or more")
    return tuple(nonzero_indices(truth(x)))


def flatnonzero(x: X, /) -> X:
    return nonzero(x.flatten())[0]


def argwhere(x: X, /) -> X:
    return shapes.stack(nonzero(x), 1)


def _unsorted(values: X, order: X) -> X:
    """Puts back in their places values that belong to the entries of x[order]."""
    return op("scatter", values, order, values)


def searchsorted(x1: X, x2: X, /, side: Literal["left", "right"] = "left", sorter: X = None) -> X:
    """Sorts both together, and counts the entries of x1 before each of x2."""
    if side not in ("left", "right"):
        raise ValueError(f"side is {side!r}, expected 'left' or 'right'")
    x1, x2 = arrays(x1 if sorter is None else shapes.take(x1, sorter), x2)
    start = 0 if side == "left" else len(x1)
    order = argsort(shapes.concat([x2, x1] if side == "left" else [x1, x2], None))
    counts = _unsorted(((order < start) | (order >= start + x2.size)).cumsum(), order)
    return reshaped(counts[start : start + x2.size], x2.shape)


def isin(x1: X, x2: X, /, *, invert: bool = False) -> X:
    x1, x2 = arrays(x1, x2)
    known = sort(x2, None)
    found = (searchsorted(known, x1, "right") > searchsorted(known, x1)) & ~isnan(x1)
    return ~found if invert else found


def repeat(x: X, repeats: X, /, axis: int | None = None) -> X:
    x = owner([x, repeats])._client.put(x)
    if axis is None:
        return repeat(x.flatten(), repeats, 0)
    size = x.shape[normal_axis(axis, x.ndim)]
    if isinstance(count := as_number(repeats), int):
        places = x._op("arange", shape=[size * count]) // max(count, 1)
    else:
        counts = shapes.broadcast_to(arrays(x, repeats)[1], [size])
        total = op("where", (counts < 0).any(), -1, counts.sum())._fetch_count()
        if total < 0:
            raise ValueError("repeats has a negative count")
        places = searchsorted(counts.cumsum(), x._op("arange", shape=[total]), "right")
    return op("gather", x, places, axis=axis)


def bincount(x: X, /, weights: None = None, minlength: int = 0) -> X:
    if weights is not None:
        raise NotImplementedError("weights")
    if x.dtype.kind not in "biu" or x.ndim != 1:
        raise TypeError(f"bincount takes integers of rank 1, not {x!r}")
    size = op("where", x.min() < 0, -2, x.max().astype("i64"))._fetch_count() + 1 if len(x) else 0
    if size < 0:
        raise ValueError("bincount takes no negative number")
    starts = searchsorted(sort(x), x._op("arange", shape=[max(size, minlength) + 1]))
    return starts[1:] - starts[:-1]


# ---- Distinct values ----


class Distinct(NamedTuple):
    values: X
    indices: X
    inverse_indices: X
    counts: X


class DistinctCounts(NamedTuple):
    values: X
    counts: X


class DistinctInverse(NamedTuple):
    values: X
    inverse_indices: X


def _distinct(x: X, equal_nan: bool) -> Distinct:
    order = argsort(x, None)
    ordered = shapes.take(x, order)
    before = shapes.roll(ordered, 1)
    differs = ordered != before
    if equal_nan:
        differs &= ~(isnan(ordered) & isnan(before))
    is_first = differs | (x._op("arange", shape=[x.size]) == 0)
    (starts,) = nonzero(is_first)
    ends = shapes.concat([starts, [x.size]])[1:]
    inverse = reshaped(_unsorted(is_first.cumsum() - 1, order), x.shape)
    return Distinct(ordered[starts], order[starts], inverse, ends - starts)


def unique_all(x: X, /) -> Distinct:
    return _distinct(x, equal_nan=False)


def unique_counts(x: X, /) -> DistinctCounts:
    found = unique_all(x)
    return DistinctCounts(found.values, found.counts)


def unique_inverse(x: X, /) -> DistinctInverse:
    found = unique_all(x)
    return DistinctInverse(found.values, found.inverse_indices)


def unique_values(x: X, /) -> X:
    return unique_all(x).values


def unique(
    x: X,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
) -> X:
    values, *others = _distinct(x, equal_nan)
    wanted = [return_index, return_inverse, return_counts]
    chosen = [each for each, is_wanted in zip(others, wanted, strict=True) if is_wanted]
    return (values, *chosen) if chosen else values
