"""reshape, slice, concat, gather and scatter."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tests.ops.case import EXACT, HUGE, Case, Refusal, cases
from tests.ops.cases.binary import promoted
from tests.ops.tensors import ALL, INTEGERS, Array, Draw, Tensor, converted, tensor, zeros

MOST = (1 << 63) - 1


def reshaped(x: Tensor, shape: Sequence[int]) -> Case:
    return Case(
        [x],
        {"shape": shape},
        reference=lambda x, shape: x.reshape(shape),
        peer=lambda torch, x, shape: x.reshape(shape),
        dtypes=x.dtype,
        bits=True,
    )


@cases("reshape", dtypes=ALL)
def reshapes(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for before, after in [
        ((6, 7), (7, 2, 3)),
        ((6, 7), (-1,)),
        ((3, 30_011), (-1, 3)),
        ((), (1, -1)),
        ((1, 1), ()),
        ((4, 0), (-1, 5)),
        ((0,), (3, 0)),
    ]:
        yield reshaped(draw.bits(before, dtype), after)


@cases("reshape", dtypes=["f32"])
def wrong_shapes(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    x = zeros((2, 3), dtype)
    yield Refusal([x], {"shape": [4]}, message="its 6 elements do not make shape [4]")
    yield Refusal([x], {"shape": [4, -1]}, message="do not make shape [4, -1]")
    yield Refusal([x], {"shape": [-1, -1]}, message="but a single -1")
    yield Refusal([x], {"shape": [-2, -3]}, message="expected no negative dimension")
    yield Refusal([zeros(0, dtype)], {"shape": [0, -1]}, message="leaves the -1 undecided")
    yield Refusal([x], {"shape": [MOST, MOST, 6]}, message="is larger than", code="too_large")


def sliced(x: Tensor, **attributes: int | None) -> Case:
    def reference(
        x: Array, axis: int = -1, start: Any = None, stop: Any = None, step: int = 1
    ) -> Any:
        return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop, step),)]

    def peer(torch: Any, x: Any, axis: int = -1, **bounds: Any) -> Any:
        # PyTorch's slices take no negative step.
        taken = reference(np.arange(x.shape[axis]), **bounds)
        return x.index_select(axis, torch.tensor(taken.tolist(), dtype=torch.int64))

    return Case([x], attributes, reference=reference, peer=peer, dtypes=x.dtype, bits=True)


@cases("slice", dtypes=ALL)
def slices(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape in ((5, 7, 9), (4, 6, 64), (3, 0, 2)):
        x = draw.bits(shape, dtype)
        yield sliced(x)
        for axis in range(3):
            yield sliced(x, axis=axis, start=1, stop=-1)
            yield sliced(x, axis=axis, start=2, stop=3)
            yield sliced(x, axis=axis - 3, step=2)
            yield sliced(x, axis=axis, step=-1)
    x = draw.bits((67, 2304), dtype)
    yield sliced(x, start=768, stop=2301)
    yield sliced(x, start=768, stop=1536)
    yield sliced(x, step=-2)
    yield sliced(x, axis=0, start=3)


@cases("slice", dtypes=["i32"])
def bounds(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    x = tensor(np.arange(5), dtype)
    ends = (None, -MOST - 1, -6, -5, -1, 0, 2, 5, MOST)
    for start, stop, step in itertools.product(ends, ends, (1, 3, MOST, -1, -2, -MOST - 1)):
        yield sliced(x, start=start, stop=stop, step=step)
    yield Refusal([x], {"step": 0}, message="step is 0")
    yield Refusal([x], {"axis": 1}, message="axis 1 is out of range for shape [5]")
    yield Refusal([zeros((), dtype)], message="x has shape [], expected rank at least 1")


def joined(xs: Sequence[Tensor], dtype: str, **attributes: int) -> Case:
    is_mixed = any(x.dtype != dtype for x in xs)

    def reference(*xs: Array, axis: int = 0) -> Array:
        return np.concatenate([converted(x, dtype) if is_mixed else x for x in xs], axis)

    return Case(
        xs,
        attributes,
        reference=reference,
        peer=lambda torch, *xs, axis=0: torch.cat(xs, axis),
        dtypes=dtype,
        tolerance=EXACT,
        bits=not is_mixed,
    )


@cases("concat", dtypes=ALL)
def joins(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for sizes in ((3,), (1, 1), (5, 0, 2), (16, 32, 16), (16, 3, 16), (0, 0)):
        yield joined([draw.bits((size, 7), dtype) for size in sizes], dtype)
        yield joined([draw.bits((3, size, 4), dtype) for size in sizes], dtype, axis=1)
        yield joined([draw.bits((2, 3, size), dtype) for size in sizes], dtype, axis=-1)
    for rows, sizes in ((41, (2001, 768)), (3001, (1, 3, 5)), (2, (66_000, 3))):
        yield joined([draw.bits((rows, size), dtype) for size in sizes], dtype, axis=1)
    for other in ALL:
        xs = [draw.ordinary((3, 5), other), draw.ordinary((3, 8), dtype)]
        yield joined([*xs, draw.ordinary((3, 1), other)], promoted(dtype, other), axis=1)


@cases("concat", dtypes=["f32"])
def many_or_wrong_inputs(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    x = zeros((2, 3), dtype)
    yield joined([draw.bits((2, 1), dtype) for _ in range(1024)], dtype, axis=1)
    yield joined([draw.bits((3, size % 7), dtype) for size in range(151)], dtype, axis=1)
    yield Refusal([x] * 1025, message="has 1,025 inputs, expected at most 1,024")
    yield Refusal([], message="input 0, xs, is missing")
    yield Refusal([x, None], message="input 1, xs, is missing")
    yield Refusal(
        [x, zeros((2, 4), dtype)],
        message="input 1 has shape [2, 4], expected [2, 3] in all but axis 0",
    )
    yield Refusal([x, zeros(3, dtype)], message="input 1 has shape [3]")
    yield Refusal([1.0, 2.0], message="input 0 has shape [], expected rank at least 1")


def gathered(x: Tensor, indices: Tensor | int, **attributes: int) -> Case:
    def peer(torch: Any, x: Any, indices: Any, axis: int = 0) -> Any:
        return x[(slice(None),) * (axis % x.ndim) + (torch.as_tensor(indices).long(),)]

    return Case(
        [x, indices],
        attributes,
        reference=lambda x, indices, axis=0: np.take(x, indices, axis),
        peer=peer,
        dtypes=x.dtype,
        bits=True,
    )


@cases("gather", dtypes=ALL)
def gathers(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    x = draw.bits((5, 7, 9), dtype)
    for axis, shape in itertools.product((0, 1, -1), ((), (11,), (2, 3), (0,))):
        size = x.shape[axis]
        yield gathered(x, draw.integers(shape, "i64", -size, size), axis=axis)
    yield gathered(x, -1)
    for width, index_dtype in zip((768, 1, 1001), INTEGERS, strict=True):
        yield gathered(draw.bits((200, width), dtype), draw.integers((3, 37), index_dtype, 0, 200))
    yield gathered(draw.bits((3, 50), dtype), draw.integers(30_011, "i32", -50, 50), axis=1)


@cases("gather", dtypes=["f32"])
def wrong_indices(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    x = zeros((5, 8), dtype)
    for index in (5, -6, 1 << 32, MOST, -MOST - 1):
        yield Refusal(
            [x, tensor([0, index, 4], "i64")],
            message=f"index {index} is out of range for an axis of size 5",
        )
    yield Refusal(
        [zeros((0, 8), dtype), 0], message="index 0 is out of range for an axis of size 0"
    )
    yield Refusal([x, zeros(2, "f32")], message="indices is f32, expected i64, i32 or u8")
    yield Refusal([x, zeros(5, "bool")], message="indices is bool")
    yield Refusal([x, zeros((1,) * 8, "i64")], message="expected rank at most 7")
    yield Refusal([x, 0], {"axis": -3}, message="axis -3 is out of range")


def scattered(x: Tensor, indices: Tensor, draw: Draw, axis: int) -> Case:
    def reference(x: Array, indices: Array, values: Array, axis: int) -> Array:
        result = x.copy()
        result[(slice(None),) * (axis % x.ndim) + (indices,)] = values  # the last of equals stays
        return result

    def peer(torch: Any, x: Any, indices: Any, values: Any, axis: int) -> Any:
        result = x.clone()
        result[(slice(None),) * (axis % x.ndim) + (indices.long(),)] = values
        return result

    return Case(
        [x, indices, draw.bits(np.take(x.raw, indices.raw, axis).shape, x.dtype)],
        {"axis": axis},
        reference=reference,
        peer=peer if indices.raw.size < 20 else None,  # on threads, any of equal indices may stay
        dtypes=x.dtype,
        bits=True,
    )


@cases("scatter", dtypes=ALL)
def scatters(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    x = draw.bits((5, 7, 9), dtype)
    for axis, shape in itertools.product((0, 1, -1), ((), (11,), (2, 3), (0,))):
        size = x.shape[axis]
        yield scattered(x, draw.integers(shape, "i64", -size, size), draw, axis)
    for width, index_dtype in zip((768, 1, 1001), INTEGERS, strict=True):
        indices = draw.integers((3, 37), index_dtype, 0, 200)
        yield scattered(draw.bits((200, width), dtype), indices, draw, 0)
    yield scattered(draw.bits((2, 4, 1031), dtype), tensor([3, 0, 3], "i64"), draw, 1)
    yield scattered(draw.bits((3, 50), dtype), draw.integers(30_011, "i32", -25, 25), draw, 1)


@cases("scatter", dtypes=["f32"])
def wrong_values(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    x, indices = zeros((5, 8), dtype), tensor([0, 4], "i64")
    yield Refusal([x, indices, zeros(8, dtype)], message="values has shape [8], expected [2, 8]")
    yield Refusal([x, indices, zeros((2, 8), "f16")], message="values is f16, expected f32")
    yield Refusal(
        [x, tensor([0, -6], "i64"), zeros((2, 8), dtype)],
        message="index -6 is out of range for an axis of size 5",
    )


def moved_rows(op: str, x: Tensor, draw: Draw) -> Iterator[Case | Refusal]:
    rows = x.shape[0]
    indices = draw.integers(rows, "i32", -rows, rows)
    one_wrong = tensor(np.where(np.arange(rows) == rows // 2, rows, indices.raw), "i32")
    if op == "reshape":
        yield reshaped(x, (-1,))
    elif op == "slice":
        yield sliced(x, axis=0, step=-1)
        yield sliced(x, start=1)
    elif op == "concat":
        yield joined([x, draw.bits((rows, 1), x.dtype), x, x], x.dtype, axis=1)
        yield joined([x] * 5, x.dtype, axis=1)
    elif op == "gather":
        yield gathered(x, indices)
        yield Refusal([x, one_wrong], message=f"index {rows} is out of range")
    else:
        yield scattered(x, indices, draw, 0)
        yield scattered(x, tensor(indices.raw[:99], "i32"), draw, 0)
        yield Refusal([x, one_wrong, x], message=f"index {rows} is out of range")


@cases("reshape", "slice", "concat", "gather", "scatter", dtypes=["u8", "f16", "f32"], gpu=True)
def several_for_each_thread(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    for shape in ((46_001, 3), (2091, 67), (8501, 64)):
        yield from moved_rows(op, draw.bits(shape, dtype), draw)


@cases("reshape", "slice", "concat", "gather", "scatter", dtypes=["u8", "f16"], gpu=True)
def long_runs_of_small_elements(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    yield from moved_rows(op, draw.bits((31_801, 67), dtype), draw)


@cases("concat", dtypes=["f32", "f64"], gpu=True)
def many_long_runs(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    yield joined([draw.bits((1009, size), dtype) for size in range(1, 67)], dtype, axis=1)


@cases("scatter", dtypes=["u8", "f16", "f64"], gpu=True)
def many_indices(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    """In any order and with repeats, in order, all alike, and along a very long axis."""
    x = draw.bits(300_001, dtype)
    yield from moved_rows(op, x, draw)
    yield scattered(x, tensor(np.arange(7, 290_000), "i64"), draw, 0)
    yield scattered(x, tensor(np.full(140_000, -1), "i64"), draw, 0)
    indices = draw.integers(2_200_003, "i64", 0, 9_000_001)
    yield scattered(draw.bits(9_000_001, dtype), indices, draw, 0)


@cases("slice", "concat", "gather", "scatter", dtypes=["u8"], huge=True)
def huge(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    x = draw.bits((3, HUGE // 3 + 1), dtype)
    if op == "slice":
        yield sliced(x, step=-1)
    elif op == "concat":
        yield joined([x, draw.bits((3, 5), dtype)], dtype, axis=1)
    elif op == "gather":
        yield gathered(x, tensor([2, 0, -1], "i64"))
    else:
        yield scattered(x, tensor([2], "i64"), draw, 0)
