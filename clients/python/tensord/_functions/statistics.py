"""Reductions, and sums and differences along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable

from .._host import DType, to_numpy
from .._indexing import normal_axes
from . import shapes
from .common import Axes, X, along, arrays, normal_axis, op, real, reshaped, truth
from .elementwise import isclose, isnan, where


def sum(x: X, /, axis: Axes = None, dtype: DType = None, *, keepdims: bool = False) -> X:
    return x.sum(axis, dtype=dtype, keepdims=keepdims)


def prod(x: X, /, axis: Axes = None, dtype: DType = None, *, keepdims: bool = False) -> X:
    return x.prod(axis, dtype=dtype, keepdims=keepdims)


def mean(x: X, /, axis: Axes = None, dtype: DType = None, *, keepdims: bool = False) -> X:
    return x.mean(axis, dtype=dtype, keepdims=keepdims)


def _spread(method: str) -> Callable[..., X]:
    def spread(
        x: X,
        /,
        axis: Axes = None,
        dtype: DType = None,
        *,
        correction: float = 0,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> X:
        return getattr(x, method)(axis, dtype=dtype, ddof=correction or ddof, keepdims=keepdims)

    return spread


def _reduction(method: str) -> Callable[..., X]:
    def reduce(x: X, /, axis: Axes = None, *, keepdims: bool = False) -> X:
        return getattr(x, method)(axis, keepdims=keepdims)

    return reduce


var, std = _spread("var"), _spread("std")
min, max, any, all = _reduction("min"), _reduction("max"), _reduction("any"), _reduction("all")
argmin, argmax = _reduction("argmin"), _reduction("argmax")


def median(x: X, /, axis: Axes = None, *, keepdims: bool = False) -> X:
    return x._reduce("median", axis, keepdims)


def ptp(x: X, /, axis: Axes = None, *, keepdims: bool = False) -> X:
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)


def count_nonzero(x: X, /, axis: Axes = None, *, keepdims: bool = False) -> X:
    return sum(truth(x), axis, keepdims=keepdims)


def average(x: X, axis: Axes = None, weights: X = None, *, keepdims: bool = False) -> X:
    if weights is None:
        return mean(x, axis, keepdims=keepdims)
    x, weights = arrays(x, weights)
    if weights.shape != x.shape:
        if not isinstance(axis, int) or weights.shape != (x.shape[axis],):
            raise ValueError(f"weights of shape {weights.shape} fit no axis {axis} of {x.shape}")
        weights = reshaped(weights, [-1] + [1] * (x.ndim - 1 - normal_axis(axis, x.ndim)))
    totals = sum(shapes.broadcast_to(weights, x.shape), axis, keepdims=keepdims)
    return sum(x * weights, axis, keepdims=keepdims) / totals


def quantile(x: X, q: X, axis: int | None = None) -> X:
    """With numpy's default method, which is linear."""
    shares = to_numpy(q).astype(float)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError("a quantile is from 0 to 1, and a percentile from 0 to 100")
    lines = real(x.flatten() if axis is None else shapes.moveaxis(x, axis, 0))
    ordered = op("sort", lines, axis=0)
    places = shares * (len(ordered) - 1)
    below = to_numpy(places // 1).astype(int)
    low, high = (
        op("gather", ordered, to_numpy(each)) for each in (below, below + (places > below))
    )
    weights = to_numpy(places - below).reshape(shares.shape + (1,) * (lines.ndim - 1))
    result = where(low == high, low, low + (high - low) * weights).astype(lines.dtype_name)
    return where(isnan(ordered[-1]), math.nan, result)


def percentile(x: X, q: X, axis: int | None = None) -> X:
    return quantile(x, to_numpy(q) / 100, axis)


def allclose(a: X, b: X, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> X:
    return isclose(a, b, rtol, atol, equal_nan).all()


def array_equal(a: X, b: X, equal_nan: bool = False) -> X:
    a, b = arrays(a, b)
    if a.shape != b.shape:
        return False
    return ((a == b) | isnan(a) & isnan(b) if equal_nan else a == b).all()


# ---- Passing over NaN ----


def nansum(x: X, /, axis: Axes = None, *, keepdims: bool = False) -> X:
    return sum(where(isnan(x), 0, x), axis, keepdims=keepdims)


def nanmean(x: X, /, axis: Axes = None, *, keepdims: bool = False) -> X:
    return nansum(x, axis, keepdims=keepdims) / sum(x == x, axis, keepdims=keepdims)


def _nan_extreme(extreme: Callable[..., X], stand_in: float) -> Callable[..., X]:
    def reduce(x: X, /, axis: Axes = None, *, keepdims: bool = False) -> X:
        if not x.dtype_name.startswith(("f", "bf")):
            return extreme(x, axis, keepdims=keepdims)
        found = extreme(where(isnan(x), stand_in, x), axis, keepdims=keepdims)
        return where(all(isnan(x), axis, keepdims=keepdims), math.nan, found)

    return reduce


nanmin, nanmax = _nan_extreme(min, math.inf), _nan_extreme(max, -math.inf)


# ---- Along an axis ----


def _running(name: str, initial: int) -> Callable[..., X]:
    def run(
        x: X, /, axis: int | None = None, dtype: DType = None, *, include_initial: bool = False
    ) -> X:
        result = op(name, x if dtype is None else x.astype(dtype), axis=axis)
        result = result if dtype is None else result.astype(dtype)
        if not include_initial:
            return result
        shape = list(result.shape)
        shape[axis or 0] = 1
        first = x._op("full", shape=shape, value=initial, dtype=result.dtype_name)
        return shapes.concat([first, result], axis or 0)

    return run


cumulative_sum, cumulative_prod = _running("cumsum", 0), _running("cumprod", 1)


def diff(x: X, /, n: int = 1, axis: int = -1, prepend: X = None, append: X = None) -> X:
    (axis,) = normal_axes(axis, x.ndim)
    one = [1 if each == axis else size for each, size in enumerate(x.shape)]
    parts = arrays(*(each for each in (prepend, x, append) if each is not None))
    result = shapes.concat(
        [each if each.ndim else shapes.broadcast_to(each, one) for each in parts], axis
    )
    for _ in range(n):
        later, earlier = result[along(axis, slice(1, None))], result[along(axis, slice(-1))]
        result = later != earlier if x.dtype_name == "bool" else later - earlier
    return result
