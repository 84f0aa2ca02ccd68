"""full, arange, rand and randn."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tests.ops.case import EXACT, HUGE, MANY, SHAPES, Case, Refusal, Tolerance, cases, torch_dtype
from tests.ops.tensors import ALL, EPSILON, FLOATS, NUMBERS, Array, Draw, converted

SEEDS = (0, 1, -5, (1 << 64) - 1)


def full(shape: Sequence[int], value: float, result: str, **attributes: str) -> Case:
    def peer(torch: Any, shape: Any, value: float, dtype: str | None = None) -> Any:
        return torch.full(shape, value, dtype=dtype and torch_dtype(torch, dtype))

    return Case(
        [],
        {"shape": shape, "value": value, **attributes},
        reference=lambda shape, value, **_: np.full(shape, converted(value, result)),
        peer=peer,
        dtypes=result,
        tolerance=EXACT,
    )


@cases("full", dtypes=ALL)
def fills(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape in SHAPES:
        yield full(shape, 3, dtype, dtype=dtype)
    for value in (True, 0, 2.7, *((-0.0, -np.inf, np.nan) if dtype in FLOATS else ())):
        yield full([19], value, dtype, dtype=dtype)


@cases("full", dtypes=["i64"])
def values(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    yield full([3], (1 << 63) - 1, "i64")
    yield full([3], 0.1, "f32")
    yield full([3], True, "bool")
    for value, to in ((256, "u8"), (-1, "u8"), (1 << 31, "i32"), (np.nan, "i64"), (1e19, "i64")):
        yield Refusal([], {"shape": [1], "value": value, "dtype": to}, message=f"{to} cannot hold")
    yield Refusal([], {"shape": [1]}, message="value is missing")
    yield Refusal([], {"shape": [1], "value": {"input": "v"}}, message="dtype must be given")
    yield Refusal([], {"shape": [-1], "value": 1}, message="has a negative dimension")
    yield Refusal([], {"shape": [1 << 50], "value": 1}, message="is larger than", code="too_large")


@cases("arange", dtypes=NUMBERS)
def counts(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    def reference(shape: Any, dtype: str = "i64") -> Array:
        return converted(np.arange(int(np.prod(shape))).reshape(shape), dtype)

    def peer(torch: Any, shape: Any, dtype: str = "i64") -> Any:
        return torch.arange(int(np.prod(shape))).reshape(shape).to(torch_dtype(torch, dtype))

    for shape in SHAPES:
        given = {"shape": shape} if dtype == "i64" else {"shape": shape, "dtype": dtype}
        yield Case([], given, reference=reference, peer=peer, dtypes=dtype, tolerance=EXACT)
    yield Refusal([], {"shape": [2], "dtype": "bool"}, message="dtype is bool")


def mix(bits: Array) -> Any:
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


def fractions(seed: int, count: int, bits: int) -> Any:
    """The top bits of SplitMix64's words, from a state that is the mixed seed."""
    state = mix(np.array([seed % (1 << 64)], np.uint64))
    words = mix(state + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15))
    return (words >> np.uint64(64 - bits)) / 2.0**bits


def rand(shape: Any, seed: int, dtype: str = "f32") -> Any:
    return fractions(seed, int(np.prod(shape)), 1 - int(np.log2(EPSILON[dtype]))).reshape(shape)


def randn(shape: Any, seed: int, dtype: str = "f32") -> Any:
    count = int(np.prod(shape))
    first, second = fractions(seed, count + count % 2, 53).reshape(-1, 2).T
    radius, angle = np.sqrt(-2 * np.log(1 - first)), 2 * np.pi * second
    pairs = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    return pairs.reshape(-1)[:count].reshape(shape)


def stream(op: str, dtype: str, shape: Sequence[int], seed: int) -> Case:
    return Case(
        [],
        {"shape": shape, "seed": seed, **({} if dtype == "f32" else {"dtype": dtype})},
        reference=rand if op == "rand" else randn,
        dtypes=dtype,
        tolerance=Tolerance() if (op, dtype) == ("randn", "f64") else EXACT,
    )


@cases("rand", "randn", dtypes=FLOATS)
def streams(op: str, dtype: str, draw: Draw) -> Iterator[Case | Refusal]:
    for shape, seed in [*((shape, 7) for shape in SHAPES), *(((33,), seed) for seed in SEEDS)]:
        yield stream(op, dtype, shape, seed)
    yield Refusal([], {"shape": [2], "dtype": "i32"}, message="dtype is i32, expected f64")


@cases("full", "arange", dtypes=NUMBERS, gpu=True)
@cases("rand", "randn", dtypes=FLOATS, gpu=True)
def many_values(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    given = {"shape": [MANY], "dtype": dtype}
    if op == "full":
        yield full([MANY], 3, dtype, dtype=dtype)
    elif op == "arange":
        counted = converted(np.arange(MANY), dtype)
        yield Case([], given, reference=lambda **_: counted, dtypes=dtype, tolerance=EXACT)
    else:
        yield stream(op, dtype, [MANY], 11)


@cases("arange", dtypes=["u8"], huge=True)
def huge(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    yield Case(
        [],
        {"shape": [HUGE], "dtype": dtype},
        reference=lambda **_: np.tile(np.arange(256, dtype=np.uint8), HUGE // 256 + 1)[:HUGE],
        dtypes=dtype,
        bits=True,
    )
