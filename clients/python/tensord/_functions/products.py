"""Products and norms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._indexing import normal_axes
from . import shapes, statistics
from .common import Axes, Shape, X, arrays, op, real, reshaped


def matmul(x1: X, x2: X, /) -> X:
    return op("gemm", x1, x2)


def _grouped(x: X, labels: Sequence[Any], *groups: Sequence[Any]) -> X:
    """x, with one axis for each group of its labels."""
    sizes = dict(zip(labels, x.shape, strict=True))
    order = [labels.index(label) for group in groups for label in group]
    moved = x if order == sorted(order) else op("transpose", x, axes=order)
    return reshaped(moved, [math.prod(sizes[label] for label in group) for group in groups])


def _contract(
    a: X, a_labels: Sequence[Any], b: X, b_labels: Sequence[Any], kept: Sequence[Any]
) -> tuple[X, list[Any]]:
    """One product. It sums over the labels that both have, unless they are kept."""
    sizes = dict(zip(a_labels, a.shape, strict=True))
    for label, size in zip(b_labels, b.shape, strict=True):
        if sizes.setdefault(label, size) != size:
            raise ValueError(f"shapes {a.shape} and {b.shape} differ in an axis that they share")
    batch = [label for label in a_labels if label in b_labels and label in kept]
    summed = [label for label in a_labels if label in b_labels and label not in kept]
    rows = [label for label in a_labels if label not in b_labels]
    columns = [label for label in b_labels if label not in a_labels]
    left = _grouped(a, a_labels, batch, rows, summed)
    labels = batch + rows + columns
    product = left @ _grouped(b, b_labels, batch, summed, columns)
    return reshaped(product, [sizes[label] for label in labels]), labels


def tensordot(x1: X, x2: X, /, axes: int | Sequence[Shape] = 2) -> X:
    x1, x2 = arrays(x1, x2)
    first, second = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    shared = dict(zip(normal_axes(second, x2.ndim), normal_axes(first, x1.ndim), strict=True))
    labels = [shared.get(axis, x1.ndim + axis) for axis in range(x2.ndim)]
    return _contract(x1, range(x1.ndim), x2, labels, [])[0]


def dot(a: X, b: X) -> X:
    a, b = arrays(a, b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


def inner(a: X, b: X, /) -> X:
    a, b = arrays(a, b)
    return a * b if a.ndim == 0 or b.ndim == 0 else tensordot(a, b, (-1, -1))


def outer(a: X, b: X) -> X:
    a, b = arrays(a, b)
    return reshaped(a, [-1, 1]) * b.flatten()


def vdot(a: X, b: X, /) -> X:
    a, b = arrays(a, b)
    return a.flatten() @ b.flatten()


def vecdot(x1: X, x2: X, /, *, axis: int = -1) -> X:
    x1, x2 = (shapes.moveaxis(each, axis, -1) for each in arrays(x1, x2))
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"vecdot takes vectors of one size, not {x1.shape[-1]} and {x2.shape[-1]}")
    products = x1 * x2
    return products.sum(-1).astype(products.dtype_name)


def trace(x: X, offset: int = 0, axis1: int = 0, axis2: int = 1) -> X:
    return shapes.diagonal(x, offset, axis1, axis2).sum(-1)


def einsum(subscripts: str, /, *operands: X, optimize: object = False) -> X:
    """Multiplies from left to right."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms: list[Sequence[Any]] = list(inputs.split(","))
    if "." in subscripts or any(len(set(term)) < len(term) for term in terms):
        raise NotImplementedError("an ellipsis, or a letter twice in one operand")
    if not arrow:
        output = "".join(
            sorted(letter for letter in inputs if letter != "," and inputs.count(letter) == 1)
        )
    placed = arrays(*operands)
    if [each.ndim for each in placed] != list(map(len, terms)) or not set(output) <= set(inputs):
        raise ValueError(f"{subscripts!r} does not fit shapes {[each.shape for each in placed]}")

    result, labels = placed[0], terms[0]
    for index in range(1, len(placed)):
        kept = [*output, *(label for term in terms[index + 1 :] for label in term)]
        result, labels = _contract(result, labels, placed[index], terms[index], kept)
    if unwanted := [axis for axis, label in enumerate(labels) if label not in output]:
        result = result.sum(unwanted)
    left = [label for label in labels if label in output]
    return op("transpose", result, axes=[left.index(letter) for letter in output])


def vector_norm(x: X, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> X:
    if ord == 2 and not isinstance(axis, Sequence):
        x = real(x) if x.dtype_name.startswith(("i", "u", "bool")) else x
        return op("sqrt", op("mulsum", x, x, axis=axis, keepdims=keepdims))
    sizes = abs(real(x))
    if math.isinf(ord):
        return (statistics.max if ord > 0 else statistics.min)(sizes, axis, keepdims=keepdims)
    if ord == 0:
        return (sizes != 0).sum(axis, keepdims=keepdims).astype(sizes.dtype_name)
    return (sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


def norm(x: X, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> X:
    if ord is None or ord == "fro":
        return vector_norm(x, axis=axis, keepdims=keepdims)
    axes = normal_axes(range(x.ndim) if axis is None else axis, x.ndim)
    if isinstance(ord, str) or len(axes) != 1:
        raise NotImplementedError("a matrix norm other than Frobenius'")
    return vector_norm(x, axis=axes[0], keepdims=keepdims, ord=ord)
