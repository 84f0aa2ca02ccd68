"""The broadcasting ops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tests.ops.case import EXACT, HUGE, MANY, SHAPES, Case, Input, Refusal, Tolerance, cases
from tests.ops.cases.unary import assorted
from tests.ops.tensors import (
    ALL,
    FLOATS,
    HALVES,
    Array,
    Draw,
    Tensor,
    converted,
    special,
    tensor,
    zeros,
)


def integer_power(base: int, exponent: int) -> int:
    if exponent < 0:
        return base ** (exponent % 2) if abs(base) == 1 else 0
    return (pow(base, exponent, 1 << 64) + (1 << 63)) % (1 << 64) - (1 << 63)


def power(a: Array, b: Array) -> Any:
    if a.dtype == np.float64:
        # With an array of exponents numpy takes no short cut, such as sqrt for 0.5.
        return np.power(a, b + np.zeros(np.broadcast(a, b).shape))
    return np.vectorize(lambda a, b: integer_power(int(a), int(b)), otypes=[np.int64])(a, b)


ARITHMETIC: dict[str, Callable[[Array, Array], Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floor_divide": np.floor_divide,
    "remainder": np.remainder,
    "pow": power,
    "atan2": np.arctan2,
    "minimum": np.minimum,
    "maximum": np.maximum,
}
COMPARISONS: dict[str, Callable[[Array, Array], Any]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
BITWISE: dict[str, Callable[[Array, Array], Any]] = {
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
}
OPS = {**ARITHMETIC, **COMPARISONS, **BITWISE}
NOT_FOR_BOOLS = ("sub", "pow", "floor_divide", "remainder")

# Sums, products and quotients are correctly rounded. minimum and maximum may give either zero.
TOLERANCES = {"pow": Tolerance(), "minimum": Tolerance(0.01), "maximum": Tolerance(0.01)}

# Rows and columns are in the order of ALL.
PROMOTIONS = """
    f64 f64 f64 f64  f64  f64  f64  f64
    f64 f32 f32 f32  f32  f32  f32  f32
    f64 f32 f16 f32  f16  f16  f16  f16
    f64 f32 f32 bf16 bf16 bf16 bf16 bf16
    f64 f32 f16 bf16 i64  i64  i64  i64
    f64 f32 f16 bf16 i64  i32  i32  i32
    f64 f32 f16 bf16 i64  i32  u8   u8
    f64 f32 f16 bf16 i64  i32  u8   bool
"""

BROADCASTS = [
    ((5, 64), (64,)),
    ((5, 64), (5, 1)),
    ((37, 1), (1, 41)),
    ((3, 1031), (1031,)),
    ((700, 3), (3,)),
    ((23, 2051), (23, 1)),
    ((2, 3, 16, 24), (2, 1, 1, 24)),
    ((2, 1, 3, 1, 2, 1, 3, 1), (1, 2, 1, 3, 1, 2, 1, 5)),
    ((1100,), ()),
    ((1, 1), (1,)),
    ((4, 0), (4, 1)),
]

# Each has MANY elements or more. A thread's neighbours lie in one row, or straddle rows.
LARGE_BROADCASTS = [
    ((2501, 64), (64,)),
    ((2501, 64), (2501, 1)),
    ((157, 1021), (1021,)),
    ((53_335, 1), (3,)),
    ((7, 1, 11, 1, 3), (1, 23, 1, 31, 3)),
    ((5, 1, 251, 16), (1, 8, 251, 1)),
    ((MANY,), (1,)),
]


def promoted(a: str, b: str) -> str:
    return PROMOTIONS.split()[ALL.index(a) * len(ALL) + ALL.index(b)]


def kind_of(dtype: str) -> int:
    return 2 if dtype in FLOATS else int(dtype != "bool")


def with_scalar(dtype: str, scalar: str) -> str:
    return scalar if kind_of(scalar) > kind_of(dtype) else dtype


def binary(op: str, a: Input, b: Input, common: str, has_peer: bool = True) -> Case | Refusal:
    """`common` is the dtype that the inputs promote to."""
    if common == "bool" and op in NOT_FOR_BOOLS:
        return Refusal([a, b], message="a and b are both bool")
    if common in FLOATS and op in BITWISE:
        return Refusal([a, b], message="it takes integers or bools")
    # PyTorch raises where an integer is divided by 0, and has no atan2 of a bare number.
    has_peer &= common in FLOATS or op not in ("floor_divide", "remainder")
    has_peer &= op != "atan2" or isinstance(b, Tensor)
    if op in ("div", "atan2") and common not in FLOATS:
        common = "f32"
    compute = "f32" if common in HALVES else common if common in FLOATS else "i64"
    dtype = "bool" if op in COMPARISONS else common

    def reference(a: Any, b: Any) -> Array:
        result = OPS[op](converted(a, compute), converted(b, compute))
        return converted(converted(result, compute), dtype)

    def peer(torch: Any, a: Any, b: Any) -> Any:
        result = getattr(torch, op)(a, b)
        # PyTorch gives a remainder of 0 the sign of a, and NumPy that of b.
        return (
            torch.copysign(result, torch.as_tensor(b)).to(result.dtype)
            if op == "remainder"
            else result
        )

    tolerance = TOLERANCES.get(op, EXACT)
    if op in ("pow", "atan2") and common in FLOATS:
        return Case(
            [a, b],
            reference=lambda a, b: OPS[op](converted(a, compute), converted(b, compute)),
            dtypes=dtype,
            peer=peer if has_peer else None,
        )
    return Case(
        [a, b],
        reference=reference,
        dtypes=dtype,
        tolerance=tolerance,
        peer=peer if has_peer else None,
    )


@cases(*OPS, dtypes=ALL)
def shapes(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    for shape in SHAPES if op in ("add", "lt") else [(3, 1031), ()]:
        yield binary(op, draw.ordinary(shape, dtype), draw.ordinary(shape, dtype), dtype)
    for first, second in BROADCASTS if op in ("sub", "mul", "lt") else BROADCASTS[:3]:
        a, b = draw.ordinary(first, dtype), draw.ordinary(second, dtype)
        yield binary(op, a, b, dtype)
        yield binary(op, b, a, dtype)


@cases(*OPS, dtypes=ALL)
def special_values(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    values = special(dtype)
    # PyTorch in float64 would divide integers that f32 has to round.
    has_peer = op not in ("div", "atan2") or dtype not in ("i64", "i32")
    has_peer &= op != "remainder"  # its vector code gives NaN where the quotient overflows
    yield binary(op, Tensor(dtype, values.raw[:, None]), values, dtype, has_peer)
    yield binary(op, draw.bits(999, dtype), draw.bits(999, dtype), dtype, has_peer)


@cases("sub", "div", "pow", "lt", dtypes=["f64", "f32", "bf16", "i32"])
def stretches(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    """Repeats along each axis, which are long or tiny, and straddle the parts that threads take."""
    for shape in ((3, 11, 1003), (3, 3700, 3)) if op == "sub" else [(2, 3, 259)]:
        for axis in range(3):
            a = draw.ordinary(shape, dtype)
            b = draw.ordinary((*shape[:axis], 1, *shape[axis + 1 :]), dtype)
            yield binary(op, *((a, b) if axis == 1 else (b, a)), dtype)


@cases(*OPS, dtypes=ALL, gpu=True)
def many_values(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    a = assorted(MANY, dtype, draw)
    yield binary(op, a, Tensor(dtype, assorted(MANY, dtype, draw).raw[::-1].copy()), dtype)
    yield binary(op, a, 3, with_scalar(dtype, "i64"))
    if op == "pow" and dtype in FLOATS:
        yield from (binary(op, a, exponent, dtype) for exponent in (2.0, 0.5, -1.5))


@cases("sub", "lt", dtypes=["f64", "f32", "bf16", "u8"], gpu=True)
def large_broadcasts(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    for first, second in LARGE_BROADCASTS:
        a = draw.ordinary(first, dtype)
        yield binary(op, a, draw.ordinary(second, dtype), dtype)
        yield binary(op, draw.ordinary(second, "i32"), a, promoted(dtype, "i32"))


@cases("sub", "lt", dtypes=["f32", "bf16"], gpu=True)
def several_turns(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    for rows in (2203, 7013):
        a = draw.ordinary((rows, 1021), dtype)
        yield binary(op, a, Tensor(dtype, a.raw[::-1].copy()), dtype)
        yield binary(op, draw.ordinary((rows, 1), dtype), a, dtype)


@cases("div", dtypes=["f32"], gpu=True)
def hard_quotients(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    """Significands near 1 and 2 put a quotient nearest to a tie."""
    steps = np.arange(300) * 2.0**-23
    values = np.concatenate([1 + steps, 2 - steps, draw.rng.uniform(1, 2, 400)])
    for scale in (1, 2.0**-59, -(2.0**58)):
        yield binary(
            op, tensor(values[:, None] * scale, dtype), tensor(values / scale, dtype), dtype
        )


@cases("floor_divide", "remainder", dtypes=["f64", "f32"])
def near_multiples(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    """The rounded quotient is whole, or halfway, where the true one may be on either side."""
    b = draw.ordinary(1500, dtype)
    halves = np.round(draw.rng.normal(size=1500) * 2.0 ** draw.rng.integers(0, 22, 1500))
    yield binary(op, tensor(b.values * halves / 2, dtype), b, dtype, has_peer=False)


@cases("pow", dtypes=FLOATS)
def common_powers(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    for exponent in (2.0, 3.0, 0.5):  # PyTorch takes a square root of -inf for NaN
        yield binary(op, special(dtype), exponent, dtype, has_peer=False)


@cases("add", "floor_divide", "maximum", "lt", dtypes=["u8", "i32"])
def numbers_beyond_the_dtype(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    for number in (7, -3, 300, 1 << 33):
        yield binary(op, special(dtype), number, dtype, has_peer=False)


@cases(*OPS, dtypes=ALL)
def promotion(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    a = draw.ordinary((3, 40), dtype)
    for other in ALL:
        # PyTorch subtracts no bool, and raises none to a power.
        has_peer = op not in NOT_FOR_BOOLS or "bool" not in (dtype, other)
        for shape in ((3, 40), (40,)):
            yield binary(op, a, draw.ordinary(shape, other), promoted(dtype, other), has_peer)
        yield binary(op, tensor(3, other), a, with_scalar(dtype, other), has_peer)


@cases(*OPS, dtypes=ALL)
def bare_numbers(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    x = draw.ordinary((2, 37), dtype)
    has_peer = op not in ("minimum", "maximum") and (op not in NOT_FOR_BOOLS or dtype != "bool")
    for number, its_dtype in ((2, "i64"), (1.5, "f32")):
        yield binary(op, x, number, with_scalar(dtype, its_dtype), has_peer)
        yield binary(op, number, x, with_scalar(dtype, its_dtype), has_peer=False)
    yield binary(op, x, True, dtype, has_peer=False)
    yield binary(op, tensor(3, dtype), 0.1, with_scalar(dtype, "f32"), has_peer=False)


@cases("add", "mul", "eq", "lt", dtypes=HALVES)
def scalars_are_not_rounded(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    x = tensor([0.1, 1e-3, -1000, *draw.rng.normal(size=200)], dtype)
    for number in (0.1, 1000.3, 1e5, tensor(0.1, "f32")):
        yield binary(op, x, number, dtype, has_peer=False)


@cases("add", "lt", "eq", dtypes=["u8", "i32", "i64"])
def integers_stay_exact(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    for number in (-1, 300, (1 << 63) - 2):
        yield binary(op, special(dtype), number, dtype, has_peer=False)


@cases(*ARITHMETIC, *COMPARISONS, dtypes=["f32"])
@cases(*BITWISE, dtypes=["i32"])
def refusals(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    a = zeros((2, 3), dtype)
    yield Refusal([a, zeros(2, dtype)], message="shapes [2, 3] and [2] do not broadcast")
    yield Refusal([a, zeros((0, 3), dtype)], message="sizes 2 and 0 differ")
    yield Refusal([a], message="input 1, b, is missing")
    yield Refusal(
        [zeros((0, 1 << 30, 1), dtype), zeros((0, 1, 1 << 30), dtype)],
        message="is larger than",
        code="too_large",
    )


@cases("add", dtypes=["u8"], huge=True)
def huge(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    yield Case([draw.bits(HUGE, dtype), 3], reference=np.add, dtypes=dtype, bits=True)
    outer = [draw.bits((65_537, 1), dtype), draw.bits(32_771, dtype)]
    yield Case(outer, reference=np.add, dtypes=dtype, bits=True)


def where(condition: Input, a: Input, b: Input, dtype: str) -> Case:
    return Case(
        [condition, a, b],
        reference=lambda keep, a, b: np.where(keep, converted(a, dtype), converted(b, dtype)),
        dtypes=dtype,
        tolerance=EXACT,
        peer=lambda torch, keep, a, b: torch.where(torch.as_tensor(keep), a, b),
    )


@cases("where", dtypes=["f64", "f32", "f16", "u8"], gpu=True)
def large_choices(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for first, second in LARGE_BROADCASTS:
        a, b = draw.bits(first, dtype), draw.bits(second, dtype)
        yield where(draw.bits(first, "bool"), b, a, dtype)
        yield where(draw.bits(second, "bool"), a, 7, dtype)
    a = draw.bits(MANY, dtype)
    yield where(draw.bits(MANY, "bool"), a, draw.bits(MANY, "bool"), dtype)


@cases("where", dtypes=ALL)
def choices(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    for shape in SHAPES:
        a, b = draw.bits(shape, dtype), draw.bits(shape, dtype)
        yield where(draw.bits(shape, "bool"), a, b, dtype)
    for first, second in BROADCASTS:
        a, b = draw.bits(first, dtype), draw.bits(second, dtype)
        yield where(draw.bits(first, "bool"), b, a, dtype)
        yield where(draw.bits(second, "bool"), a, a, dtype)

    keep, a = draw.bits((3, 40), "bool"), draw.ordinary((3, 40), dtype)
    for other in ALL:
        yield where(keep, a, draw.ordinary(40, other), promoted(dtype, other))
    yield where(keep, a, -np.inf, with_scalar(dtype, "f32"))
    yield where(keep, 7, a, with_scalar(dtype, "i64"))
    yield where(True, a, draw.ordinary(40, dtype), dtype)
    yield where(Tensor("bool", draw.bits((3, 40), "u8").raw.view(bool)), a, False, dtype)
    yield Refusal([zeros(40, "u8"), a, a], message="condition is u8, expected bool")
    yield Refusal([zeros(3, "bool"), a, a], message="shapes [3] and [3, 40] do not broadcast")
