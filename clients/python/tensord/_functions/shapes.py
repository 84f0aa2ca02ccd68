"""The functions that move elements. They give a view wherever numpy does."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from .._host import load_numpy
from .._indexing import normal_axes
from .common import (
    Axes,
    Shape,
    X,
    along,
    arrays,
    count_along,
    dimensions,
    normal_axis,
    op,
    reshaped,
)

MOST_JOINED = 1024  # inputs of one op


# ---- Axes ----


def reshape(x: X, /, shape: Shape, *, copy: bool | None = None) -> X:
    return reshaped(x, dimensions(shape)) if copy else x.reshape(dimensions(shape))


def ravel(x: X, /) -> X:
    return x.reshape(-1)


def squeeze(x: X, /, axis: Axes = None) -> X:
    return x.squeeze(axis)


def expand_dims(x: X, /, axis: Shape = 0) -> X:
    rank = x.ndim + len(dimensions(axis))
    try:
        added = normal_axes(axis, rank)
    except ValueError as error:
        raise IndexError(str(error)) from None
    return x[tuple(None if each in added else slice(None) for each in range(rank))]


def atleast_1d(x: X, /) -> X:
    return x if x.ndim > 0 else x[None]


def atleast_2d(x: X, /) -> X:
    return x[(None,) * max(2 - x.ndim, 0) + (...,)]


def permute_dims(x: X, /, axes: Sequence[int] | None = None) -> X:
    return x.transpose(axes)


def matrix_transpose(x: X, /) -> X:
    return x.mT


def swapaxes(x: X, axis1: int, axis2: int) -> X:
    return x.swapaxes(axis1, axis2)


def moveaxis(x: X, source: Shape, destination: Shape) -> X:
    moved = normal_axes(source, x.ndim)
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(normal_axes(destination, x.ndim), moved, strict=True)):
        order.insert(place, axis)
    return x.transpose(order)


def flip(x: X, /, axis: Axes = None) -> X:
    axes = range(x.ndim) if axis is None else normal_axes(axis, x.ndim)
    return x[(*(slice(None, None, -1 if each in axes else None) for each in range(x.ndim)), ...)]


# ---- Repeating ----


def broadcast_to(x: X, /, shape: Shape) -> X:
    wanted = tuple(dimensions(shape))
    if load_numpy().broadcast_shapes(x.shape, wanted) != wanted:
        raise ValueError(f"shape {x.shape} does not broadcast to {wanted}")
    return op("where", x._op("full", shape=wanted, value=True), x, x)


def broadcast_arrays(*given: X) -> list[X]:
    placed = arrays(*given) if given else []
    shape = load_numpy().broadcast_shapes(*(each.shape for each in placed))
    return [broadcast_to(each, shape) for each in placed]


def tile(x: X, repetitions: Shape, /) -> X:
    counts = dimensions(repetitions)
    shape = [1] * (len(counts) - x.ndim) + list(x.shape)
    result = reshaped(x, shape)
    for axis, count in enumerate(counts, len(shape) - len(counts)):
        places = x._op("arange", shape=[shape[axis] * count]) % max(shape[axis], 1)
        result = result if count == 1 else op("gather", result, places, axis=axis)
    return result


def roll(x: X, /, shift: Shape, axis: Axes = None) -> X:
    if axis is None:
        return reshaped(roll(x.flatten(), shift, 0), x.shape)
    result = x.copy()
    for count, each in load_numpy().broadcast(dimensions(shift), dimensions(axis)):
        size = x.shape[normal_axis(each, x.ndim)]
        places = (x._op("arange", shape=[size]) - int(count)) % max(size, 1)
        result = op("gather", result, places, axis=int(each))
    return result


# ---- Joining and splitting ----


def concat(given: Iterable[X], /, axis: int | None = 0) -> X:
    parts = arrays(*given)
    if axis is None:
        return concat([each.flatten() for each in parts])
    if len(parts) <= MOST_JOINED:
        return op("concat", *parts, axis=axis)
    starts = range(0, len(parts), MOST_JOINED)
    return concat([concat(parts[start : start + MOST_JOINED], axis) for start in starts], axis)


def stack(given: Iterable[X], /, axis: int = 0) -> X:
    parts = arrays(*given)
    shape = parts[0].shape
    if any(each.shape != shape for each in parts):
        raise ValueError(
            f"stack takes arrays of one shape, not {[each.shape for each in parts][:8]}"
        )
    axis = normal_axis(axis, len(shape) + 1)
    return concat([reshaped(each, (*shape[:axis], 1, *shape[axis:])) for each in parts], axis)


def vstack(given: Iterable[X], /) -> X:
    return concat(map(atleast_2d, arrays(*given)))


def hstack(given: Iterable[X], /) -> X:
    parts = [atleast_1d(each) for each in arrays(*given)]
    return concat(parts, min(parts[0].ndim - 1, 1))


def column_stack(given: Iterable[X], /) -> X:
    return concat([each if each.ndim > 1 else atleast_2d(each).T for each in arrays(*given)], 1)


def append(x: X, values: X, axis: int | None = None) -> X:
    return concat([x, values], axis)


def unstack(x: X, /, *, axis: int = 0) -> tuple[X, ...]:
    axis = normal_axis(axis, x.ndim)
    return tuple(x[along(axis, index)] for index in range(x.shape[axis]))


def array_split(x: X, indices_or_sections: Shape, axis: int = 0) -> list[X]:
    axis = normal_axis(axis, x.ndim)
    if isinstance(indices_or_sections, Iterable):
        cuts = dimensions(indices_or_sections)
    else:
        least, longer = divmod(x.shape[axis], indices_or_sections)
        cuts = [least * part + min(part, longer) for part in range(1, indices_or_sections)]
    bounds = itertools.pairwise([0, *cuts, x.shape[axis]])
    return [x[along(axis, slice(start, stop))] for start, stop in bounds]


def split(x: X, indices_or_sections: Shape, axis: int = 0) -> list[X]:
    if not isinstance(indices_or_sections, Iterable) and x.shape[axis] % indices_or_sections:
        raise ValueError(f"an axis of {x.shape[axis]} has no {indices_or_sections} equal parts")
    return array_split(x, indices_or_sections, axis)


# ---- Picking ----


def take(x: X, indices: X, /, axis: int | None = None) -> X:
    x, indices = arrays(x, indices)
    return op("gather", x.flatten() if axis is None else x, indices, axis=axis or 0)


def take_along_axis(x: X, indices: X, /, axis: int | None = -1) -> X:
    x, indices = arrays(x, indices)
    if axis is None:
        return take(x, indices)
    axis = normal_axis(axis, x.ndim)
    return x[tuple(indices if each == axis else count_along(x, each) for each in range(x.ndim))]


def tril(x: X, /, k: int = 0) -> X:
    return op("where", count_along(x, -1) - count_along(x, -2) <= k, x, False)


def triu(x: X, /, k: int = 0) -> X:
    return op("where", count_along(x, -1) - count_along(x, -2) >= k, x, False)


def diagonal(x: X, offset: int = 0, axis1: int = 0, axis2: int = 1) -> X:
    matrices = moveaxis(x, (axis1, axis2), (-2, -1))
    *leading, rows, columns = matrices.shape
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(rows - row, columns - column), 0)
    places = x._op("arange", shape=[count]) * (columns + 1) + (row * columns + column)
    return op("gather", reshaped(matrices, [*leading, rows * columns]), places, axis=-1)


def diag(x: X, k: int = 0) -> X:
    if x.ndim != 1:
        return diagonal(x, k)
    size = len(x) + abs(k)
    result = x._op("full", shape=[size, size], value=0, dtype=x.dtype_name)
    places = count_along(x, 0)
    result[places + max(-k, 0), places + max(k, 0)] = x
    return result
