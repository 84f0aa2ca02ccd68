"""Reductions, median and running totals."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tests.ops.case import EXACT, HUGE, Case, Refusal, Tolerance, cases
from tests.ops.rows import LINES, PERIOD, repeated, repeated_like, with_row_of_each
from tests.ops.tensors import (
    ALL,
    FLOATS,
    HALVES,
    INTEGERS,
    Array,
    Draw,
    Tensor,
    special,
    tensor,
    zeros,
)

SUMS = ("sum", "mean", "mulsum", "cumsum")
PRODUCTS = ("prod", "cumprod")
SPREADS = ("var", "stddev")
EXTREMES = ("min", "max", "argmin", "argmax")
SCANS = ("cumsum", "cumprod")
OPS = (*SUMS, *PRODUCTS, *SPREADS, *EXTREMES, "rms", "median")


def mean(x: Array) -> Array:
    return x.sum(-1) / x.shape[-1]


def variance(x: Array, correction: float = 1) -> Array:
    distances = x - mean(x)[..., None]
    return (distances * distances).sum(-1) / max(x.shape[-1] - correction, 0)


def median(x: Array) -> Array:
    return np.median(x, -1) if x.size else np.full(x.shape[:-1], np.nan)


# Each works along the last axis.
ALONG: dict[str, Callable[..., Array]] = {
    **{op: partial(getattr(np, op), axis=-1) for op in ("sum", "prod", *EXTREMES, *SCANS)},
    "mulsum": lambda x, y: (x * y).sum(-1),
    "mean": lambda x: mean(x * 1.0),
    "var": lambda x, **options: variance(x * 1.0, **options),
    "stddev": lambda x, **options: np.sqrt(variance(x * 1.0, **options)),
    "rms": lambda x: np.sqrt(mean((x * 1.0) ** 2)),
    "median": lambda x: median(x * 1.0),
}


def reference(
    op: str, *inputs: Array, axis: int | None = None, keepdims: bool = False, **options: float
) -> Array:
    shape = inputs[0].shape
    if axis is None or not shape:
        result = np.asarray(ALONG[op](*(each.reshape(-1) for each in inputs), **options))
        if op in SCANS:
            return result if axis is None else result.reshape(())
        return result.reshape([1] * len(shape) * keepdims)
    result = ALONG[op](*(np.moveaxis(each, axis, -1).copy() for each in inputs), **options)
    if op in SCANS:
        return np.moveaxis(result, -1, axis)
    return np.expand_dims(result, axis) if keepdims else result


def in_torch(op: str, torch: Any, x: Any, y: Any = None, **attributes: Any) -> Any:
    axis, keepdims = attributes.get("axis"), attributes.get("keepdims", False)
    if op in ("mean", "rms", "median", *SPREADS) and not x.is_floating_point():
        x = x.to(torch.get_default_dtype())
    if op == "mulsum":
        x = x * y if x.is_floating_point() or y.is_floating_point() else x.long() * y
    rank = x.ndim
    if axis is None:
        x = x.flatten()
    dim, keep = axis or 0, keepdims and axis is not None
    if op in SCANS:
        return getattr(torch, op)(x, dim)
    if op in SPREADS:
        spread = torch.var if op == "var" else torch.std
        result = spread(x, dim, correction=attributes.get("correction", 1), keepdim=keep)
    elif op == "rms":
        result = x.double().square().mean(dim, keep).sqrt().to(x.dtype)
    elif op == "median":
        low, high = (sign * (sign * x.double()).median(dim, keep).values for sign in (1, -1))
        result = ((low + high) / 2).to(x.dtype)
    else:
        name = {"mulsum": "sum", "min": "amin", "max": "amax"}.get(op, op)
        result = getattr(torch, name)(
            x.byte() if "arg" in op and x.dtype == torch.bool else x, dim, keep
        )
    return result.reshape([1] * rank) if keepdims and axis is None else result


def dtype_of(op: str, dtype: str) -> str:
    if op.startswith("arg"):
        return "i64"
    if dtype in FLOATS or op in EXTREMES:
        return dtype
    return "f32" if op in ("mean", "rms", "median", *SPREADS) else "i64"


def tolerance_of(op: str, x: Tensor, axis: int | None) -> Tolerance:
    """Floats are folded in f64, so only an f64 result shows that errors grow with the length."""
    length = x.shape[axis] if axis is not None and x.shape else x.raw.size
    steps = 4 + length**0.5 if x.dtype == "f64" else 1
    if op in SUMS:
        return Tolerance(steps, lambda *arrays, **rest: reference(op, *map(abs, arrays), **rest))
    return Tolerance(1 if op in (*EXTREMES, "median") else 4 * steps)


def case(op: str, x: Tensor, draw: Draw, has_peer: bool = True, **attributes: Any) -> Case:
    return Case(
        [x, draw.ordinary(x.shape, x.dtype)] if op == "mulsum" else [x],
        attributes,
        reference=partial(reference, op),
        dtypes=dtype_of(op, x.dtype),
        tolerance=tolerance_of(op, x, attributes.get("axis")),
        peer=partial(in_torch, op) if has_peer else None,
    )


def values_for(op: str, shape: tuple[int, ...], dtype: str, draw: Draw) -> Tensor:
    """Products of these neither vanish nor overflow, though those of integers wrap."""
    if op not in PRODUCTS or dtype == "bool":
        return draw.ordinary(shape, dtype)
    if dtype in INTEGERS:
        return tensor(draw.ordinary(shape, dtype).values | 1, dtype)
    return tensor(np.exp(draw.rng.normal(0, 0.01, shape)) * draw.rng.choice([1, -1], shape), dtype)


@cases(*OPS, dtypes=ALL)
def axes(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape, axis in LINES:
        yield case(op, values_for(op, shape, dtype, draw), draw, axis=axis)
    for axis in (None, 0, -2, 2) if op not in SCANS else ():
        yield case(op, values_for(op, (3, 4, 5), dtype, draw), draw, axis=axis, keepdims=True)


@cases("sum", "prod", "var", "max", "argmin", "mulsum", "cumsum", dtypes=["f32", "bf16", "i64"])
def many_lines(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """Short ones that go together, and more side by side than the CPU takes at once."""
    for shape in ((70, 45, 1), (131, 9, 3), (3, 11, 514), (1, 140, 513)):
        yield case(op, values_for(op, shape, dtype, draw), draw, axis=1)


@cases("argmin", "argmax", "var", "cumsum", dtypes=["f32"])
def lines_in_parts(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    yield case(op, draw.ordinary((50_003, 3), dtype), draw, axis=0)


@cases("sum", "var", "argmax", "mulsum", "cumsum", dtypes=["f32", "bf16"], gpu=True)
@cases("prod", "min", "mean", dtypes=["i32"], gpu=True)
@cases("argmin", "cumsum", dtypes=["i64"], gpu=True)
def lines_side_by_side(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """So many that a GPU's thread takes four: neighbours if they are aligned, or else not."""
    for shape in ((3, 5, 37_004), (2, 137_000, 12), (40_001, 3, 3), (110_001, 7, 1)):
        yield case(op, values_for(op, shape, dtype, draw), draw, axis=1)


@cases("argmax", "cumsum", dtypes=["f16"], gpu=True)
def very_many_columns(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """A GPU's threads then take longer ones alone."""
    yield case(op, draw.ordinary((2, 17, 140_001), dtype), draw, axis=1)


@cases("sum", "argmin", "cumsum", dtypes=["f32", "f16", "u8", "i64"], gpu=True)
def teams(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """Rows at every misalignment and columns, for a part of a warp, a block and several blocks."""
    for size in (8, 17, 33, 130, 515, 2050, 8191, 16_390, 33_001):
        yield case(op, values_for(op, (17, size), dtype, draw), draw, axis=1)
    for shape in (
        (5, 20, 2),
        (3, 200, 5),
        (2, 900, 17),
        (1, 3000, 70),
        (40, 33, 33),
        (70, 9001, 3),
    ):
        yield case(op, values_for(op, shape, dtype, draw), draw, axis=1)


@cases("cumsum", dtypes=["i32"], gpu=True)
def tiles_of_a_row(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """A GPU's tiles get the totals before them from a cluster, a list, or a scan of the list."""
    for shape in ((3, 2049), (3, 32_768), (3, 70_001), (2, 4_200_001)):
        yield case(op, draw.bits(shape, dtype), draw, axis=1)


@cases("median", dtypes=["f32"])
def unlucky_order(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """The least values lie where a selection would look for its pivots."""
    x, places = draw.uniform(1000, dtype, 1, 2).values, list(range(1000))
    for value in range(-40, 0, 2):
        middle, quarter = len(places) // 2, len(places) // 4
        x[places.pop(middle)], x[places.pop(quarter)] = value, value + 1
    yield case(op, tensor(x, dtype), draw)


@cases(*OPS, dtypes=["f32", "i32"])
def empty(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    has_peer = op != "median"
    yield case(op, zeros((0, 3), dtype), draw, has_peer, axis=1)
    for shape, axis in (((3, 0), 1), ((0, 3), 0), ((0,), None), ((2, 0, 3), None)):
        if op in EXTREMES:
            yield Refusal([zeros(shape, dtype)], {"axis": axis}, message="no value to choose from")
        else:
            yield case(op, zeros(shape, dtype), draw, has_peer, axis=axis)


@cases(*OPS, dtypes=FLOATS)
def special_values(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for width in (5, 40_001):
        x = values_for(op, (width,), dtype, draw)
        x = with_row_of_each([np.inf, np.nan, -np.inf, 0], x, [0, width // 2, width - 1])
        yield case(op, x, draw, axis=-1)
        yield case(op, Tensor(dtype, x.raw.T.copy()), draw, axis=0)


@cases(*EXTREMES, dtypes=ALL)
def ties_and_limits(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """The first of equals wins, and NaN beats every number."""
    values = special(dtype).raw
    for length in (3, 40_001):
        yield case(op, Tensor(dtype, np.repeat(values[:, None], length, axis=1)), draw, axis=1)
        yield case(op, Tensor(dtype, draw.rng.choice(values, (20, length))), draw, axis=1)


@cases("sum", "cumsum", dtypes=HALVES)
def rounded_once(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """The sum of 40,000 bf16 ones is 39,936, not 256."""
    x = tensor(np.ones(40_000), dtype)
    yield Case([x], reference=getattr(np, op), dtypes=dtype, tolerance=EXACT)


@cases("sum", "mulsum", "cumsum", dtypes=INTEGERS)
def integers_widen_and_wrap(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    yield case(op, draw.bits((3, 1031), dtype), draw, axis=1)


@cases(*SPREADS, dtypes=["f64", "f32"])
def spreads(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape, axis in (((3, 768), 1), ((768, 3), 0), ((100_001,), None)):
        x = draw.normal(shape, dtype, mean=10_000)
        yield case(op, x, draw, dtype == "f32", axis=axis)  # PyTorch keeps fewer digits of an f64
    for correction in (0, 0.5, 4, 5, 6):
        yield case(op, draw.normal((3, 5), dtype), draw, axis=1, correction=correction)
    yield case(op, tensor(np.full((2, 1031), 1e9), dtype), draw, axis=1)


@cases("mulsum", dtypes=["f16"])
def mixed_factors(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    x = draw.normal((3, 1031), dtype)
    for other, both in (("bf16", "f32"), ("i32", "f16"), ("bool", "f16"), ("f64", "f64")):
        yield Case(
            [x, draw.ordinary(x.shape, other)],
            {"axis": 1},
            reference=partial(reference, op),
            dtypes=both,
            tolerance=tolerance_of(op, x, 1),
            peer=partial(in_torch, op),
        )
    yield Refusal([x, zeros(1031, dtype)], message="y has shape [1031], expected [3, 1031]")


@cases("sum", "median", "cumsum", dtypes=["f32"])
def refusals(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    for axis in (2, -3):
        yield Refusal(
            [zeros((2, 3), dtype)], {"axis": axis}, message=f"axis {axis} is out of range"
        )


@cases("argmax", dtypes=["u8"], huge=True)
def huge(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    x = zeros(HUGE, dtype)
    x.raw[[5, HUGE - 7, HUGE - 2]] = [1, 2, 2]
    yield Case([x], reference=np.argmax, dtypes="i64", bits=True)


@cases("cumsum", dtypes=["bf16"], huge=True)
def huge_scan(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    rows = draw.rng.integers(-3, 4, (PERIOD, 1031))
    y = tensor(rows.cumsum(1), dtype).raw
    yield Case(
        [Tensor(dtype, repeated(tensor(rows, dtype).raw))],
        {"axis": 1},
        reference=lambda x, axis: repeated_like(y, x),
        dtypes=dtype,
        bits=True,
    )
