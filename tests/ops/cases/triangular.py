"""Cholesky factors and triangular solves. test_cholesky.py has the ill-conditioned matrices."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tests.ops.case import EXACT, Case, Refusal, Tolerance, cases
from tests.ops.tensors import Array, Draw, Tensor, tensor, zeros

DTYPES = ("f64", "f32")

# The condition numbers here are under 10, so an error is a few roundings of the largest value.
CLOSE = 16


def positive(draw: Draw, batch: tuple[int, ...], n: int) -> Array:
    """Its eigenvalues are from 1 to about 5."""
    x = draw.rng.normal(size=(*batch, n, n))
    return np.asarray(x @ x.swapaxes(-1, -2) / max(n, 1) + np.eye(n))


def with_junk(a: Array, dtype: str, upper: bool = False) -> Tensor:
    """NaN in the triangle that must not be read."""
    lower = np.tri(a.shape[-1], dtype=bool)
    return tensor(np.where(lower.T if upper else lower, a, np.nan), dtype)


def factor_one(a: Array) -> tuple[Array, int]:
    n = len(a)
    factor = np.zeros((n, n))
    for j in range(n):
        column = a[j:, j] - factor[j:, :j] @ factor[j, :j]
        if not column[0] > 0:
            return np.tril(np.full((n, n), np.nan)), j + 1
        factor[j:, j] = column / np.sqrt(column[0])
    return factor, 0


def factor_all(a: Array) -> tuple[Array, Array]:
    factors, info = np.zeros(a.shape), np.zeros(a.shape[:-2], int)
    for index in np.ndindex(info.shape):
        factors[index], info[index] = factor_one(a[index])
    return factors, info


def cholesky_peer(torch: Any, a: Any) -> Any:
    factors, info = torch.linalg.cholesky_ex(a.tril() + a.tril(-1).mT)
    failed = torch.full_like(a, torch.nan).tril()
    return torch.where(info[..., None, None] != 0, failed, factors), info


def cholesky(a: Array, dtype: str) -> Case:
    return Case(
        [with_junk(a, dtype)],
        reference=factor_all,
        dtypes=[dtype, "i32"],
        tolerance=[Tolerance(CLOSE, np.tri(a.shape[-1])), EXACT],
        peer=cholesky_peer,
    )


@cases("cholesky", dtypes=DTYPES)
def sizes(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for n in (1, 2, 7, 13, 20, 32, 33, 64, 65, 100, 128, 129, 190, 256, 300):
        yield cholesky(positive(draw, (3,), n), dtype)
    for batch, n in [((), 5), ((2, 1, 3), 4), ((300,), 8), ((0,), 3), ((2,), 0), ((), 531)]:
        yield cholesky(positive(draw, batch, n), dtype)


@cases("cholesky", dtypes=DTYPES)
def failures(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for n in (5, 27, 50, 70, 170):
        a = positive(draw, (9,), n)
        a[1, 0, 0] = 0
        a[2, n - 1, n - 1] = -1
        a[3, n - 2, 1] = np.nan
        a[5, 2, 2], a[5, 4, 4] = np.nan, -1
        a[6, 3, 0] = np.inf
        a[7] = 1
        yield cholesky(a, dtype)

    large = positive(draw, (2,), 520)
    large[0, 300, 7] = np.nan
    large[1, 519, 519] = -1
    yield cholesky(large, dtype)


@cases("cholesky", dtypes=["f32"])
def tf32(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for n in (20, 300):
        yield Case(
            [with_junk(positive(draw, (2,), n), dtype)],
            {"tf32": True},
            reference=lambda a, tf32: factor_all(a),
            dtypes=[dtype, "i32"],
            tolerance=[Tolerance(1, np.tri(n), "f16"), EXACT],  # TF32 has the precision of f16
        )


def substituted(a: Array, b: Array, upper: bool = False, trans: bool = False) -> Array:
    a = np.triu(a) if upper else np.tril(a)
    x = np.linalg.solve(a.swapaxes(-1, -2) if trans else a, b[:, None] if b.ndim == 1 else b)
    return np.asarray(x[..., 0] if b.ndim == 1 else x)


def solved(b: Array, factor: Array) -> Array:
    x = substituted(factor, substituted(factor, b[:, None] if b.ndim == 1 else b), trans=True)
    return np.asarray(x[..., 0] if b.ndim == 1 else x)


def triangular_peer(torch: Any, a: Any, b: Any, upper: bool = False, trans: bool = False) -> Any:
    columns = b[:, None] if b.ndim == 1 else b
    x = torch.linalg.solve_triangular(a.mT if trans else a, columns, upper=upper != trans)
    return x[..., 0] if b.ndim == 1 else x


def solve_peer(torch: Any, b: Any, factor: Any) -> Any:
    x = torch.cholesky_solve(b[:, None] if b.ndim == 1 else b, factor)
    return x[..., 0] if b.ndim == 1 else x


def systems(draw: Draw, dtype: str) -> Iterator[tuple[Array, Tensor]]:
    for batch, n, b_shape in [
        ((), 5, (5, 3)),
        ((), 1, (1, 1)),
        ((3,), 7, (7,)),
        ((2, 1), 33, (3, 33, 2)),
        ((), 130, (130, 1)),
        ((2,), 9, (9, 515)),
        ((2, 1), 65, (3, 65, 37)),
        ((), 300, (2, 300, 11)),
        ((), 531, (2, 531, 33)),
        ((0,), 3, (3, 2)),
        ((), 3, (3, 0)),
        ((), 0, (0, 2)),
    ]:
        yield np.linalg.cholesky(positive(draw, batch, n)), draw.uniform(b_shape, dtype, -1, 1)


@cases("solve_triangular", dtypes=DTYPES)
def forms(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for (lower, b), upper, trans in itertools.product(systems(draw, dtype), *[(False, True)] * 2):
        yield Case(
            [with_junk(lower.swapaxes(-1, -2) if upper else lower, dtype, upper), b],
            {"upper": True, "trans": trans} if upper else {"trans": trans},
            reference=substituted,
            dtypes=dtype,
            tolerance=Tolerance(CLOSE, 1),
            peer=triangular_peer,
        )


@cases("cholesky_solve", dtypes=DTYPES)
def shapes(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for lower, b in systems(draw, dtype):
        yield Case(
            [b, with_junk(lower, dtype)],
            reference=solved,
            dtypes=dtype,
            tolerance=Tolerance(CLOSE, 1),
            peer=solve_peer,
        )


@cases("cholesky", dtypes=["f32"])
def wrong_matrices(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    yield Refusal([zeros((2, 3), dtype)], message="a has shape [2, 3], expected [..., n, n]")
    yield Refusal([zeros(4, dtype)], message="a has shape [4]")
    yield Refusal([1.0], message="a has shape []")
    yield Refusal([zeros((2, 2), "bf16")], message="a is bf16, expected f64 or f32")


@cases("solve_triangular", "cholesky_solve", dtypes=["f32"])
def wrong_systems(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    for a, b, message in [
        (zeros((2, 3), dtype), zeros(2, dtype), "expected [..., n, n]"),
        (zeros((2, 2), dtype), zeros((3, 2), dtype), "b has shape [3, 2], expected [..., 2, col"),
        (zeros((1, 1), dtype), zeros((), dtype), "b has shape []"),
        (zeros((2, 2), dtype), zeros(2, "f64"), "b is f64, expected f32"),
        (zeros((2, 2, 2), dtype), zeros((3, 2, 1), dtype), "the leading axes"),
    ]:
        yield Refusal([a, b] if op == "solve_triangular" else [b, a], message=message)
