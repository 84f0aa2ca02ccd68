"""The unary ops, and cast."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tests.ops.case import (
    EXACT,
    HUGE,
    MANY,
    SHAPES,
    TORCH_NAMES,
    Case,
    Refusal,
    Tolerance,
    cases,
    torch_dtype,
)
from tests.ops.tensors import (
    ALL,
    FLOATS,
    HALVES,
    INTEGERS,
    STORAGE,
    Array,
    Draw,
    Tensor,
    converted,
    special,
    tensor,
)

erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def gelu_tanh(x: Array) -> Any:
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


# GELU is x times a sum in which 1 cancels. A GPU takes silu's exponential of a rounded product,
# and its quotient is 0 once the divisor passes 2^126.
CANCELLING = Tolerance(scale=np.abs)
GATED = Tolerance(scale=lambda x: np.abs(x * sigmoid(1.0 * x)) * (1 + np.abs(x)) + 1e-29)

REAL: dict[str, tuple[Callable[[Array], Any], Tolerance]] = {
    "gelu": (lambda x: x / 2 * (1 + erf(x / math.sqrt(2))), CANCELLING),
    "gelu_tanh": (gelu_tanh, CANCELLING),
    "silu": (lambda x: x / (1 + np.exp(-x)), GATED),
    "sigmoid": (sigmoid, Tolerance()),
    "tanh": (np.tanh, Tolerance()),
    "exp": (np.exp, Tolerance()),
    "log": (np.log, Tolerance()),
    "expm1": (np.expm1, Tolerance()),
    "log1p": (np.log1p, Tolerance()),
    "log2": (np.log2, Tolerance()),
    "log10": (np.log10, Tolerance()),
    "sqrt": (np.sqrt, Tolerance(1)),
    "erf": (erf, Tolerance()),
    "sin": (np.sin, Tolerance()),
    "cos": (np.cos, Tolerance()),
}
KEEPING_INTEGERS: dict[str, Callable[[Array], Any]] = {
    "relu": lambda x: np.where(x < 0, 0, x),
    "abs": np.abs,
    "neg": np.negative,
    "floor": lambda x: np.floor(x) if x.dtype == np.float64 else x,
    "round": np.round,
}
OPS = (*REAL, *KEEPING_INTEGERS)


def peer(op: str) -> Callable[..., Any]:
    def run(torch: Any, x: Any) -> Any:
        if op not in ("gelu", "gelu_tanh", "silu"):
            return getattr(torch, op)(x)
        # PyTorch has these for floats only.
        x = x if x.is_floating_point() else x.to(torch.get_default_dtype())
        if op == "silu":
            return torch.nn.functional.silu(x)
        return torch.nn.functional.gelu(x, approximate="tanh" if op == "gelu_tanh" else "none")

    return run


def assorted(count: int, dtype: str, draw: Draw) -> Tensor:
    """Mostly ordinary values, with special ones and any bits among them."""
    raw = draw.ordinary(count, dtype).raw.copy()
    raw[::13] = draw.bits(raw[::13].size, dtype).raw
    raw[::29] = draw.rng.choice(special(dtype).raw, raw[::29].size)
    return Tensor(dtype, raw)


def unary(op: str, x: Tensor) -> Case:
    if op in KEEPING_INTEGERS:
        return Case(
            [x], reference=KEEPING_INTEGERS[op], dtypes=x.dtype, tolerance=EXACT, peer=peer(op)
        )
    function, tolerance = REAL[op]
    return Case(
        [x],
        reference=lambda x: function(x.astype(np.float64)),
        dtypes=x.dtype if x.dtype in FLOATS else "f32",
        tolerance=tolerance,
        peer=peer(op),
    )


@cases(*OPS, dtypes=ALL)
def shapes(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    if dtype == "bool" and op in KEEPING_INTEGERS:
        yield Refusal([draw.ordinary(3, dtype)], message="x is bool, expected numbers")
        return
    for shape in SHAPES:
        yield unary(op, draw.ordinary(shape, dtype))


@cases(*OPS, dtypes=FLOATS)
@cases(*KEEPING_INTEGERS, dtypes=INTEGERS)
def special_values(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    yield unary(op, special(dtype))
    if dtype in FLOATS:
        yield unary(op, tensor(np.linspace(-110, 110, 2001), dtype))
        yield unary(op, draw.bits(2001, dtype))


@cases(*OPS, dtypes=HALVES)
def every_value(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    yield unary(op, Tensor(dtype, np.arange(1 << 16, dtype=np.uint16).view(STORAGE[dtype])))


@cases(*OPS, dtypes=FLOATS, gpu=True)
@cases(*KEEPING_INTEGERS, dtypes=INTEGERS, gpu=True)
def many_values(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    yield unary(op, assorted(MANY, dtype, draw))


@cases("sin", "cos", dtypes=["f32"], gpu=True)
def near_zeros(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    yield unary(op, tensor(np.arange(-30_000, 30_000) * np.pi / 2, dtype))


@cases("bitwise_not", dtypes=ALL)
def inverted(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    if dtype in FLOATS:
        yield Refusal([draw.ordinary(3, dtype)], message=f"integers or bools, not {dtype}")
        return
    for x in (special(dtype), *(draw.bits(shape, dtype) for shape in SHAPES)):
        yield Case([x], reference=np.invert, dtypes=dtype, bits=True, peer=peer(op))


@cases("log2", dtypes=["f32", "f64"])
def powers_of_two(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    powers = tensor(2 ** np.arange(-40.0, 40), dtype)
    yield Case([powers], reference=np.log2, dtypes=dtype, tolerance=EXACT)


@cases("sqrt", dtypes=["f32"])
def bare_numbers(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    yield Case([2.0], reference=np.sqrt, dtypes="f32")
    yield Case([9], reference=np.sqrt, dtypes="f32")


@cases("neg", dtypes=["u8"], huge=True)
def huge(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    yield Case([draw.bits(HUGE, dtype)], reference=np.negative, dtypes=dtype, bits=True)


def cast(x: Tensor, to: str, has_peer: bool = True) -> Case:
    def run(torch: Any, x: Any, dtype: str) -> Any:
        return x.to(torch_dtype(torch, dtype))

    return Case(
        [x],
        {"dtype": to},
        reference=converted,
        dtypes=to,
        tolerance=EXACT,
        peer=run if has_peer else None,
    )


@cases("cast", dtypes=ALL)
def to_every_dtype(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for to in ALL:
        # PyTorch rounds twice on the way to 16 bits, and leaves open what does not fit an integer.
        rounds_twice = to in HALVES and dtype in ("f64", "i64", "i32")
        is_open = to in INTEGERS and dtype in FLOATS
        for shape in SHAPES:
            yield cast(draw.uniform(shape, dtype, 0, 100), to, not rounds_twice)
        yield cast(special(dtype), to, not (rounds_twice or is_open))
        yield cast(draw.bits(3001, dtype), to, not (rounds_twice or is_open))


@cases("cast", dtypes=ALL, gpu=True)
def many_casts(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    x = assorted(MANY, dtype, draw)
    for to in ALL:
        yield cast(x, to, has_peer=False)


@cases("cast", dtypes=HALVES)
def rounds_once(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """A tie goes to the even neighbour. Just beyond it, f32 would round to the tie."""
    gap = 2.0 ** (-10 if dtype == "f16" else -7)
    ties = 1 + gap * (np.arange(8) + 0.5)
    yield cast(tensor([ties, -ties], "f32"), dtype)
    yield cast(tensor([ties + 2.0**-40, ties - 2.0**-40, -ties - 2.0**-40], "f64"), dtype, False)
    for source, power in (("i32", 30), ("i64", 40), ("i64", 62)):
        whole = (ties * 2.0**power).astype(np.int64)
        yield cast(tensor([whole, whole + 1, whole - 1, -whole - 1], source), dtype, False)


@cases("cast", dtypes=["bool"])
def any_byte_is_a_bool(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for to in ("f32", "bf16", "i64", "u8"):
        yield cast(Tensor("bool", np.arange(256, dtype=np.uint8).view(bool)), to)


@cases("cast_like", dtypes=ALL)
def to_no_lower_kind(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    def numpy_name(name: str) -> str:
        return "float16" if name == "bf16" else TORCH_NAMES[ALL.index(name)]

    for to in ALL:
        for shape in ((3, 7), (), (2, 0, 3)):
            inputs = [draw.uniform(shape, dtype, 0, 100), draw.bits(shape, to)]
            if np.can_cast(numpy_name(dtype), numpy_name(to), "same_kind"):
                yield Case(
                    inputs,
                    reference=lambda x, _, to=to: converted(x, to),
                    dtypes=to,
                    tolerance=EXACT,
                    peer=(lambda torch, x, like: x.to(like.dtype)) if to == "f64" else None,
                )
            else:
                yield Refusal(inputs, message=f"is {dtype}, which an array of {to} cannot hold")
    yield Refusal([draw.bits((2, 3), dtype), draw.bits(3, dtype)], message="expected [3]")


@cases("cast", dtypes=["u8"], huge=True)
def huge_cast(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    x = draw.bits(HUGE, dtype)
    yield Case([x], {"dtype": "bool"}, reference=lambda x, dtype: x != 0, dtypes="bool", bits=True)
