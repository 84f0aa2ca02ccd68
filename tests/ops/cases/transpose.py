"""transpose."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tests.ops.case import HUGE, Case, Refusal, cases
from tests.ops.tensors import ALL, Draw, Tensor, zeros


def in_torch(torch: Any, x: Any, axes: Sequence[int] | None = None) -> Any:
    return x.permute(tuple(reversed(range(x.ndim))) if axes is None else tuple(axes))


def case(x: Tensor, **attributes: Sequence[int]) -> Case:
    return Case([x], attributes, reference=np.transpose, dtypes=x.dtype, bits=True, peer=in_torch)


@cases("transpose", dtypes=ALL)
def matrices(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """Sides that are thin, aligned, odd, and of several tiles."""
    for shape in itertools.product((1, 3, 8, 17, 128, 272, 301), repeat=2):
        yield case(draw.bits(shape, dtype))


@cases("transpose", dtypes=ALL)
def permutations(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape in ((2, 3, 4, 5), (3, 16, 9, 32), (9, 1, 131, 10)):
        x = draw.bits(shape, dtype)
        for axes in itertools.permutations(range(4)):
            yield case(x, axes=axes)
    x = draw.bits((9, 2, 3, 2, 1, 3, 2, 8), dtype)
    yield case(x)
    for _ in range(8):
        yield case(x, axes=[int(axis) for axis in draw.rng.permutation(8) - 8])
    yield case(draw.bits((2, 3, 70_001), dtype), axes=[1, 0, 2])


@cases("transpose", dtypes=["u8", "f16", "f32", "f64"], gpu=True)
def short_axes_of_large_tensors(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape in (
        (17_001, 2),
        (3, 11_001),
        (19, 1801),
        (1801, 47),
        (49, 701),
        (113, 337),
        (257, 1031),
        (1040, 257),
    ):
        yield case(draw.bits(shape, dtype))
    for shape in ((11, 13, 83, 3), (5, 97, 37, 4), (2, 3, 131, 337)):
        x = draw.bits(shape, dtype)
        for axes in itertools.permutations(range(4)):
            yield case(x, axes=axes)
    yield case(draw.bits((41, 43, 1301), dtype), axes=[0, 2, 1])
    yield case(draw.bits((53, 41, 17, 8), dtype), axes=[2, 1, 0, 3])
    yield case(draw.bits((4, 5, 3, 4, 5, 3, 4, 3), dtype))


@cases("transpose", dtypes=ALL)
def degenerate(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape in ((), (1,), (70_001,), (1, 1, 1), (0, 3), (2, 0, 5)):
        yield case(draw.bits(shape, dtype))
    yield case(draw.bits((), dtype), axes=[])


@cases("transpose", dtypes=["f32"])
def refusals(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    x = zeros((2, 3, 4), dtype)
    for axes in ([0, 1], [0, 1, 1], [0, 2, -1], [0, 1, 2, 0], []):
        yield Refusal([x], {"axes": axes}, message="each axis of shape [2, 3, 4] exactly once")
    yield Refusal([x], {"axes": [0, 1, 3]}, message="axis 3 is out of range")
    yield Refusal([zeros((), dtype)], {"axes": [0]}, message="exactly once")


@cases("transpose", dtypes=["u8"], huge=True)
def huge(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    yield case(draw.bits((HUGE // (48 * 61) + 1, 48, 61), dtype), axes=[0, 2, 1])
