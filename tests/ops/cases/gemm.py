"""gemm: shapes, layouts, dtypes and epilogues, on both sides of each choice of a back end."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tests.ops.case import EXACT, Case, Input, Refusal, Tolerance, cases
from tests.ops.tensors import (
    FLOATS,
    HALVES,
    INTEGERS,
    NUMBERS,
    Array,
    Draw,
    Tensor,
    special,
    tensor,
    zeros,
)
from tests.support.reference import ACTIVATIONS

ACTIVATION_NAMES = ("relu", "gelu", "gelu_tanh", "silu")
TRANSPOSITIONS = list(itertools.product((False, True), repeat=2))


def turned(x: Any, transposed: bool) -> Any:
    return x.swapaxes(-1, -2) if transposed and x.ndim > 1 else x


def product(
    a: Any, b: Any, bias: Any = None, trans_a: bool = False, trans_b: bool = False, **_: Any
) -> Any:
    result = turned(a, trans_a) @ turned(b, trans_b)
    return result if bias is None else result + bias


def reference(*inputs: Any, activation: str | None = None, **attributes: Any) -> Any:
    result = product(*inputs, **attributes)
    if activation is None:
        return result
    return ACTIVATIONS["gelu_new" if activation == "gelu_tanh" else activation](result)


def peer(torch: Any, *inputs: Any, activation: str | None = None, **attributes: Any) -> Any:
    result = product(*inputs, **attributes)
    if activation == "gelu_tanh":
        return torch.nn.functional.gelu(result, approximate="tanh")
    return getattr(torch.nn.functional, activation)(result) if activation else result


def size_of_terms(a: Array, b: Array, bias: Any = None, **attributes: Any) -> Array:
    return np.asarray(product(abs(a), abs(b), bias if bias is None else abs(bias), **attributes))


SUMS = Tolerance(8, size_of_terms)


def case(inputs: list[Input], dtype: str, tolerance: Tolerance = SUMS, **attributes: Any) -> Case:
    """PyTorch's matmul takes one dtype, and gives it."""
    is_uniform = all(each.dtype == dtype for each in inputs if isinstance(each, Tensor))
    return Case(
        inputs,
        attributes,
        reference=reference,
        peer=peer if is_uniform else None,
        dtypes=dtype,
        tolerance=tolerance,
    )


def operands(
    draw: Draw,
    dtype: str,
    sides: tuple[int, int, int],
    transposed: tuple[bool, bool] = (False, False),
    batches: tuple[tuple[int, ...], tuple[int, ...]] = ((), ()),
) -> list[Input]:
    rows, depth, columns = sides
    a = (depth, rows) if transposed[0] else (rows, depth)
    b = (columns, depth) if transposed[1] else (depth, columns)
    return [draw.ordinary(batches[0] + a, dtype), draw.ordinary(batches[1] + b, dtype)]


@cases("gemm", dtypes=NUMBERS)
def layouts(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    small = [
        (3, 5, 7),
        (1, 1, 1),
        (1, 300, 1),
        (1, 64, 333),
        (333, 17, 1),
        (40, 1, 9),
        (64, 64, 64),
    ]
    padded = [(131, 136, 144), (136, 131, 144), (136, 144, 131), (261, 259, 133)]
    for sides, (trans_a, trans_b) in itertools.product(small + padded, TRANSPOSITIONS):
        inputs = operands(draw, dtype, sides, (trans_a, trans_b))
        yield case(inputs, dtype, trans_a=trans_a, trans_b=trans_b)


@cases("gemm", dtypes=["f32", "f16", "bf16"])
def few_rows(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for sides, (trans_a, trans_b) in itertools.product(
        ((7, 37, 531), (2, 4133, 19)), TRANSPOSITIONS
    ):
        inputs = operands(draw, dtype, sides, (trans_a, trans_b))
        yield case(inputs, dtype, trans_a=trans_a, trans_b=trans_b)


@cases("gemm", dtypes=["f32", "f16", "bf16"], gpu=True)
def tiles(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """A GPU's own kernels: rows at any alignment, depths that blocks share, and every tile."""
    thin = [(1, 8191, 45), (8, 2050, 1003), (13, 1024, 264), (2, 700, 5001), (17, 4097, 33)]
    square = [(97, 515, 101), (700, 45, 650), (1500, 36, 448), (3001, 133, 2)]
    for sides, trans_b in itertools.product(thin + square, (False, True)):
        inputs = operands(draw, dtype, sides, (False, trans_b))
        yield case([*inputs, draw.ordinary(sides[2], dtype)], dtype, trans_b=trans_b)
    for sides, trans_b in itertools.product(
        ((13, 53, 40), (51, 40, 72), (128, 127, 65), (100, 2, 128), (33, 128, 3), (5, 11, 7)),
        (False, True),
    ):
        inputs = operands(draw, dtype, sides, (False, trans_b), ((20, 15), (15,)))
        yield case(inputs, dtype, trans_b=trans_b)


@cases("gemm", dtypes=["f32", "i32"])
def one_column(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for bias in ((1,), (601, 1), (2, 1, 1)):
        inputs = operands(draw, dtype, (601, 19, 1), batches=((2,), ()))
        yield case([*inputs, draw.ordinary(bias, dtype)], dtype)


@cases("gemm", dtypes=NUMBERS)
def batches(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    pairs: list[tuple[tuple[int, ...], tuple[int, ...]]] = [
        ((3,), (3,)),
        ((2, 3), ()),
        ((), (2, 3)),
        ((1,), (1, 1)),
        ((2, 1), (5,)),
        ((5, 1, 2), (1, 3, 2)),
        ((2, 1, 2, 1, 2, 2), (2, 2, 1, 1, 2, 1)),
    ]
    for pair, (trans_a, trans_b) in itertools.product(pairs, TRANSPOSITIONS):
        for sides in ((3, 5, 7), (8, 16, 24)):
            inputs = operands(draw, dtype, sides, (trans_a, trans_b), pair)
            yield case(inputs, dtype, trans_a=trans_a, trans_b=trans_b)
    for trans in (False, True):
        inputs = operands(draw, dtype, (129, 130, 131), (trans, trans), ((2, 1), (2,)))
        yield case(inputs, dtype, trans_a=trans, trans_b=trans)
    yield case(operands(draw, dtype, (2, 3, 2), batches=((70_000,), (70_000,))), dtype)


@cases("gemm", dtypes=NUMBERS)
def vectors(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    vector, stack = draw.ordinary(9, dtype), draw.ordinary((2, 3, 9, 9), dtype)
    for trans in (False, True):
        for a, b in ((vector, vector), (vector, stack), (stack, vector)):
            yield case([a, b], dtype, trans_a=trans, trans_b=trans)
    for shape in (9, (3, 1), (2, 3, 9)):
        yield case([vector, stack, draw.ordinary(shape, dtype)], dtype)
        yield case([stack, vector, draw.ordinary(shape, dtype)], dtype)
    yield case([vector, vector, draw.ordinary((), dtype)], dtype)


@cases("gemm", dtypes=NUMBERS)
def empty(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for sides in ((0, 3, 4), (3, 0, 4), (3, 4, 0)):
        yield case(operands(draw, dtype, sides), dtype)
    yield case(operands(draw, dtype, (2, 3, 4), batches=((0,), (1,))), dtype)
    yield case(operands(draw, dtype, (2, 0, 4), batches=((3, 1), (2,))), dtype)
    yield case([*operands(draw, dtype, (3, 0, 4)), draw.ordinary(4, dtype)], dtype)
    yield case([zeros(0, dtype), zeros(0, dtype)], dtype)


@cases("gemm", dtypes=NUMBERS)
def biases(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for rows, depth, columns in ((5, 7, 3), (1, 16, 8), (24, 32, 272), (130, 129, 133)):
        shapes = [(columns,), (1, columns), (rows, 1), (rows, columns), (), (2, 1, columns)]
        for shape, batch in itertools.product(shapes, ((), (2,))):
            inputs = operands(draw, dtype, (rows, depth, columns), batches=((2,), batch))
            yield case([*inputs, draw.ordinary(shape, dtype)], dtype)
        yield case([*inputs, 3], dtype)
    yield case([*operands(draw, dtype, (2, 2, 2)), None], dtype)


@cases("gemm", dtypes=FLOATS)
def activations(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for name in ACTIVATION_NAMES:
        # A GPU's epilogue has a tanh of about 16 bits. The two GELUs differ by five times as much.
        steps = 256 if name == "gelu_tanh" and dtype in HALVES else 8
        for rows, depth, columns in ((5, 7, 3), (64, 8, 256), (130, 128, 133)):
            a = draw.normal((rows, depth), dtype, spread=2 / math.sqrt(depth))
            b = draw.normal((depth, columns), dtype)
            for bias in (None, draw.normal(columns, dtype), draw.normal((rows, 1), dtype)):
                yield case([a, b, bias], dtype, Tolerance(steps, size_of_terms), activation=name)

        # Each value in turn is the one term of a sum that is not 0.
        values = special(dtype).values
        values = values[(abs(values) <= 1e4) & ((values == 0) | (abs(values) > 1e-5))]
        terms = np.zeros((len(values) + 3, 8))
        terms[:, 0] = [*values, np.nan, np.inf, -np.inf]
        inputs: list[Input] = [
            tensor(terms, dtype),
            tensor(np.ones((8, 8)), dtype),
            zeros(8, dtype),
        ]
        yield Case(
            inputs,
            {"activation": name},
            reference=reference,
            dtypes=dtype,
            tolerance=Tolerance(steps, size_of_terms),
        )


@cases("gemm", dtypes=HALVES)
def rounded_once(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for rows, depth in ((1, 40_000), (8, 40_000), (3, 40_001)):
        ones = tensor(np.ones((rows, depth)), dtype)
        yield case([ones, ones], dtype, EXACT, trans_b=True)

    # The bias cancels all but the bits that a rounded product would have lost.
    for side in (7, 8, 129):
        a = np.zeros((side, side))
        a[:, :2] = 4096, 1
        inputs: list[Input] = [tensor(a, dtype), tensor(np.ones((side, side)), dtype)]
        yield case([*inputs, tensor(np.full(side, -4096), dtype)], dtype, EXACT)
        yield case([*inputs, tensor(np.full(side, -4096.5), "f32")], dtype, EXACT)
        yield case([*inputs, -4096.5], dtype, EXACT)


@cases("gemm", dtypes=FLOATS)
def other_dtypes(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for other, side in itertools.product((*NUMBERS, "bool"), (5, 131)):
        if other in FLOATS and other != dtype:
            promoted = "f64" if "f64" in (dtype, other) else "f32"
        else:
            promoted = dtype
        own, foreign = draw.ordinary((2, side, side), dtype), draw.ordinary((side, side), other)
        yield case([own, foreign], promoted, trans_b=True)
        yield case([foreign, own], promoted)
        yield case([own, own, draw.ordinary(side, other)], dtype)
    yield case([tensor([[1001, -1000]], "i32"), tensor([[1], [1]], dtype)], dtype, EXACT)

    within = Tolerance(8, size_of_terms, "f64" if dtype == "f64" else "f32")
    for out, side in itertools.product(FLOATS, (5, 32, 131)):
        inputs = operands(draw, dtype, (side, side, side))
        yield case(inputs, out, within, out_dtype=out)
        yield case([*inputs, draw.ordinary(side, out)], out, within, out_dtype=out)


@cases("gemm", dtypes=INTEGERS)
def integers(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    yield case([draw.bits((4, 50), dtype), draw.bits((50, 3), dtype)], dtype)
    inputs = operands(draw, dtype, (4, 50, 3))
    yield case(inputs, "i64", out_dtype="i64")
    yield case([*inputs, 0.5], "f32")
    yield case([*inputs, draw.normal(3, "f16")], "f16")
    yield case(inputs, "f32", activation="relu")
    yield case([inputs[0], draw.ordinary((50, 3), "bool")], dtype)


@cases("gemm", dtypes=["f32"])
def tf32(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for side in (256, 131):
        # TF32 would read each of these as 1.
        fine = tensor(np.eye(side) * (1 + 2.0**-20), dtype)
        yield case([fine, tensor(np.ones((side, side)), dtype)], dtype, EXACT)

        # TF32 has the precision of f16.
        inputs = [*operands(draw, dtype, (side, side, side)), draw.normal(side, dtype)]
        yield case(inputs, dtype, Tolerance(1, size_of_terms, "f16"), tf32=True)


@cases("gemm", dtypes=FLOATS)
def not_finite(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """They reach their own row or column, and no other, whatever the padding."""
    for side in (7, 16, 131):
        a, b = draw.rng.uniform(0.5, 1, (2, side, side))
        a[1, -1], a[3, 0], b[-1, 2], b[0, -1] = np.nan, np.inf, -np.inf, np.nan
        yield case([tensor(a, dtype), tensor(b, dtype)], dtype)


@cases("gemm", dtypes=["bf16"], huge=True)
def huge(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    rows, depth = (1 << 17) + 1, 1 << 14
    a, b = zeros((rows, depth), dtype), draw.integers(depth, dtype, 1, 100)
    a.raw[[0, -1], [0, -1]] = tensor(1, dtype).raw
    expected = zeros(rows, dtype).raw
    expected[[0, -1]] = b.raw[[0, -1]]
    yield Case([a, b], reference=lambda *_: expected, dtypes=dtype, bits=True)


@cases("gemm", dtypes=["f32"])
def refusals(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    a, b = zeros((2, 3), dtype), zeros((3, 4), dtype)
    yield Refusal([a, a], message="the inner sizes 3 and 2 differ")
    yield Refusal([a, b], {"trans_b": True}, message="the inner sizes 3 and 4 differ")
    yield Refusal([a, 2.0], message="b has shape [], expected rank at least 1")
    yield Refusal([zeros((2, 2, 3), dtype), zeros((5, 3, 4), dtype)], message="do not broadcast")
    yield Refusal([a, b, zeros(3, dtype)], message="bias has shape [3], which does not broadcast")
    yield Refusal([a, b, zeros((1, 2, 4), dtype)], message="to the result's [2, 4]")
    yield Refusal([a, b], {"out_dtype": "i32"}, message="i32 cannot hold a product in f32")
    yield Refusal([a, b], {"activation": "swiglu"}, message="swiglu")
    yield Refusal([zeros(3, "bool"), zeros(3, "bool")], message="both bool")
    deep = [zeros((0, 1 << 31), dtype), zeros((1 << 31, 0), dtype)]
    yield Refusal(deep, message="the inner size is 2,147,483,648", code="unsupported")
