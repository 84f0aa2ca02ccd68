"""sort, argsort and topk."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tests.ops.case import Case, Refusal, cases
from tests.ops.rows import LINES, PERIOD, repeated, repeated_like
from tests.ops.tensors import ALL, Array, Draw, Tensor, special, tensor, zeros

OPS = ("sort", "argsort", "topk")


def reference(op: str, dtype: str, raw: Array, axis: int = -1, k: int | None = None) -> Any:
    """Values are moved as bits, so -0 and 0, and each NaN, keep their first order too."""
    lines = np.moveaxis(np.atleast_1d(raw), axis, -1)
    values = Tensor(dtype, lines).values
    if op == "topk":
        order = (lines.shape[-1] - 1 - np.argsort(values[..., ::-1], kind="stable"))[..., ::-1][
            ..., :k
        ]
    else:
        order = np.argsort(values, kind="stable")
    moved, order = (
        np.moveaxis(each, -1, axis) if raw.ndim else each.reshape(())
        for each in (np.take_along_axis(lines, order, -1), order)
    )
    return {"sort": moved, "argsort": order, "topk": (moved, order)}[op]


def in_torch(op: str, torch: Any, x: Any, axis: int = -1, k: int | None = None) -> Any:
    """PyTorch's topk orders equal values as it likes, so its stable sort stands in."""
    both = torch.sort(x, dim=axis, descending=op == "topk", stable=True)
    if op == "topk":
        return tuple(each.narrow(axis, 0, k) if x.ndim else each for each in both)
    return both[op == "argsort"]


def case(op: str, x: Tensor, axis: int | None = None, k: int = 3) -> Case:
    attributes = {} if axis is None else {"axis": axis}
    if op == "topk":
        attributes["k"] = min(k, x.shape[-1 if axis is None else axis] if x.shape else 1)
    return Case(
        [x],
        attributes,
        reference=partial(reference, op, x.dtype),
        dtypes={"sort": x.dtype, "argsort": "i64", "topk": [x.dtype, "i64"]}[op],
        bits=True,
        peer=partial(in_torch, op),
    )


@cases(*OPS, dtypes=ALL)
def axes(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape, axis in [*LINES, ((0, 3), 1), ((3, 0), 1)]:
        yield case(op, draw.ordinary(shape, dtype), axis)


@cases(*OPS, dtypes=ALL)
def ties_and_any_bits(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for length in (30, 5001):
        yield case(op, Tensor(dtype, draw.rng.choice(special(dtype).raw, (3, length))), k=length)
        yield case(op, draw.bits((3, length), dtype), k=length - 1)


@cases(*OPS, dtypes=["f32", "bf16", "i64"])
def short_lines(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape in ((101, 2, 1), (9, 8, 7), (3, 33, 2), (2, 128, 1)):
        yield case(op, Tensor(dtype, draw.rng.choice(special(dtype).raw, shape)), axis=1)


@cases("topk", dtypes=["f32", "bf16", "i64"])
def few_of_many(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """In a rising line every value displaces an earlier one. Of equals, the first stay."""
    rising = np.sort(draw.ordinary(3001, dtype).values)
    ties = draw.rng.choice(special(dtype).values, 3001)
    for k in (1, 7, 300):
        yield case(op, tensor([rising, rising[::-1], ties], dtype), k=k)


@cases("topk", dtypes=["u8"])
def several_batches(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """More lines than a GPU sorts at once."""
    rows = draw.bits((PERIOD, 1031), dtype).raw
    outputs = reference(op, dtype, rows, k=5)
    yield Case(
        [Tensor(dtype, np.tile(rows, (1500, 1)))],
        {"k": 5},
        reference=lambda x, k: tuple(repeated_like(each, x) for each in outputs),
        dtypes=[dtype, "i64"],
        bits=True,
    )


@cases("topk", dtypes=["f32"])
def limits_of_k(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    x = zeros((2, 6), dtype)
    yield case(op, x, k=0)
    yield Refusal([x], {"k": 7}, message="k is 7, expected 0 to 6")
    yield Refusal([x], {"k": 3, "axis": 0}, message="k is 3, expected 0 to 2")
    yield Refusal([x], {"k": -1}, message="-1")
    yield Refusal([x], {"k": 1, "axis": 2}, message="axis 2 is out of range")


@cases("sort", dtypes=["u8"], huge=True)
def huge(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    rows = draw.bits((PERIOD, 1031), dtype).raw
    x = Tensor(dtype, repeated(rows))
    yield Case([x], reference=partial(repeated_like, np.sort(rows)), dtypes=dtype, bits=True)
