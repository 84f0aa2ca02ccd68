"""sort, argsort and topk."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tests.ops.case import HUGE, Case, Refusal, cases
from tests.ops.cases import reduce
from tests.ops.rows import LINES, PERIOD, repeated, repeated_like
from tests.ops.tensors import ALL, Array, Draw, Tensor, special, tensor, zeros

OPS = ("sort", "argsort", "topk")
WIDTHS = ("f64", "f32", "bf16", "i32", "bool")

# Along their middle axis, a GPU orders these by counting, by merging, and by digits in a block or
# in tiles of either size. It selects from them with a warp, a block or a grid.
METHODS = [
    *[(70_001, 5, 1), (1, 1500, 1), (4500, 41, 1), (1, 100, 2200), (1, 1030, 20), (150, 300, 1)],
    *[(1, 8192, 1), (2, 9300, 1), (1, 16_000, 3), (1, 50_001, 1), (2, 280_000, 1)],
]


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


def lines_to_order(dtype: str, draw: Draw) -> Iterator[Tensor]:
    for shape in METHODS:
        yield draw.ordinary(shape, dtype)
        yield Tensor(dtype, draw.rng.choice(special(dtype).raw, shape))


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


@cases(*OPS, dtypes=WIDTHS, gpu=True)
def every_method(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for x in lines_to_order(dtype, draw):
        yield case(op, x, axis=1, k=max(x.shape[1] // 4, 1))


@cases("median", dtypes=WIDTHS, gpu=True)
def every_selection(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for x in lines_to_order(dtype, draw):
        yield reduce.case(op, x, draw, False, axis=1)
    for length in (200, 20_000):  # the two middle values differ, and each has many equals
        x = tensor(draw.rng.permutation(np.arange(length) % 2), dtype)
        yield reduce.case(op, x, draw, False)


@cases("topk", dtypes=WIDTHS, gpu=True)
def groups(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """A GPU looks only into the groups of neighbours whose maxima are the greatest."""
    for shape, k in (((2, 13_001, 1), 20), ((1, 40_001, 3), 1), ((1, 600_001, 1), 2)):
        yield case(op, draw.bits(shape, dtype), axis=1, k=k)
        yield case(op, Tensor(dtype, draw.rng.choice(special(dtype).raw, shape)), axis=1, k=k)
    least = reference("sort", dtype, special(dtype).raw)[0]
    for tail in (special(dtype).raw[:0], special(dtype).raw):  # in a group that is not full
        yield case(op, Tensor(dtype, np.append(np.full(16_385, least), tail)), k=40)
    yield case(op, draw.bits(2_100_001, dtype), k=130)  # whose maxima are taken in groups too


@cases("sort", "argsort", dtypes=["i32", "i64", "f64"], gpu=True)
def digits_that_all_keys_share(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """A GPU makes no pass for those."""
    for mask in (0, 0xFF, 0xFF00, 0xFF00FF, 0x7F00FF00):
        for length in (3001, 10_001):
            yield case(op, tensor(draw.rng.integers(0, 1 << 31, (2, length)) & mask, dtype))


@cases("sort", "argsort", dtypes=["bf16"], gpu=True)
def several_batches(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """More lines than a GPU sorts at once."""
    rows = draw.bits((PERIOD, 10_001), dtype).raw
    yield Case(
        [Tensor(dtype, np.tile(rows, (160, 1)))],
        reference=partial(repeated_like, reference(op, dtype, rows)),
        dtypes=dtype if op == "sort" else "i64",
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


@cases("sort", "topk", dtypes=["u8"], huge=True)
def huge_line(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    x = np.ones(HUGE, np.uint8)
    x[[5, -3, -2, -1]] = 7, 9, 0, 7
    if op == "topk":
        best = np.array([9, 7, 7, 1], np.uint8), np.array([HUGE - 3, 5, HUGE - 1, 0])
        yield Case(
            [Tensor(dtype, x)],
            {"k": 4},
            reference=lambda x, k: best,
            dtypes=[dtype, "i64"],
            bits=True,
        )
    else:
        y = np.ones(HUGE, np.uint8)
        y[[0, -3, -2, -1]] = 0, 7, 7, 9
        yield Case([Tensor(dtype, x)], reference=lambda x: y, dtypes=dtype, bits=True)
