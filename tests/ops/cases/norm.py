"""layer_norm, the RMS norms and qk_norm_rope."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tests.ops.case import EXACT, Case, Refusal, Tolerance, cases
from tests.ops.rows import (
    PERIOD,
    long_shapes,
    repeated,
    repeated_like,
    row_shapes,
    with_row_of_each,
)
from tests.ops.tensors import EPSILON, FLOATS, Array, Draw, Tensor, tensor, zeros

# The names of each op's inputs.
INPUTS = {
    "layer_norm": ("x", "gain", "bias"),
    "rms_norm": ("x", "gain"),
    "add_rms_norm": ("x", "before", "gain"),
    "rms_norm_add": ("x", "gain", "after"),
}


def default_eps(op: str, dtype: str) -> float:
    return 1e-5 if op == "layer_norm" else EPSILON["f64" if dtype == "f64" else "f32"]


def mean(x: Array) -> Array:
    return x if x.ndim == 0 else x.sum(-1, keepdims=True) / x.shape[-1]


def normalized(x: Array, eps: float, centered: bool = False) -> Array:
    if centered:
        x = x - mean(x)
        x = x - mean(x)
    return x / np.sqrt(mean(x * x) + eps)


def evaluate(op: str, default: float, sizes: bool, *inputs: Any, eps: float | None = None) -> Any:
    """The outputs, or with `sizes` the size of the terms that make up the first."""
    given = {name: each for name, each in zip(INPUTS[op], inputs, strict=False) if each is not None}
    x = np.asarray(given["x"] + given.get("before", 0))
    gain = np.reshape(given["gain"], x.shape[-1:]) if "gain" in given else 1
    shift = np.reshape(given["bias"], x.shape[-1:]) if "bias" in given else given.get("after", 0)
    y = normalized(x, default if eps is None else eps, op == "layer_norm")
    if sizes:
        return (abs(y) + (op == "layer_norm")) * abs(gain) + abs(shift)
    return (y * gain + shift, x) if "before" in given else y * gain + shift


def in_torch(op: str, default: float, torch: Any, *inputs: Any, eps: float | None = None) -> Any:
    given = dict(zip(INPUTS[op], inputs, strict=False))
    x = given["x"] + given["before"] if "before" in given else given["x"]
    eps = default if eps is None else eps
    if op == "layer_norm":
        return torch.nn.functional.layer_norm(x, x.shape[-1:], *inputs[1:], eps=eps)
    y = torch.nn.functional.rms_norm(x, x.shape[-1:], given.get("gain"), eps)
    return (y, x) if "before" in given else y + given["after"] if "after" in given else y


def norm(op: str, inputs: list[Any], dtype: str, has_peer: bool = True, **attributes: Any) -> Case:
    default = default_eps(op, dtype)
    tolerance = Tolerance(8, scale=partial(evaluate, op, default, True))
    return Case(
        inputs,
        attributes,
        reference=partial(evaluate, op, default, False),
        dtypes=dtype,
        tolerance=[tolerance, Tolerance(1)] if op == "add_rms_norm" else tolerance,
        peer=partial(in_torch, op, default) if has_peer and inputs[0].shape else None,
        peer_has_same_dtypes=len({each.dtype for each in inputs if each}) == 1,
    )


def around(op: str, x: Tensor, draw: Draw, weights: str = "", residual: str = "") -> list[Tensor]:
    """All of the op's inputs, of which those not named have x's dtype."""
    width = x.shape[-1] if x.shape else 1
    return [x] + [
        draw.normal(width, weights or x.dtype)
        if name in ("gain", "bias")
        else draw.normal(x.shape, residual or x.dtype)
        for name in INPUTS[op][1:]
    ]


@cases(*INPUTS, dtypes=FLOATS)
def widths(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape in row_shapes(dtype):
        yield norm(op, around(op, draw.normal(shape, dtype, mean=0.5), draw), dtype)


@cases("layer_norm", "add_rms_norm", dtypes=["f32"])
def long(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape in long_shapes():
        yield norm(op, around(op, draw.normal(shape, dtype), draw), dtype)


@cases("layer_norm", "rms_norm_add", dtypes=["f32", "bf16"], gpu=True)
def many_odd_rows(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """A GPU reads these in packets, beside aligned copies of the weights, and fewer one by one."""
    for shape in ((8400, 131), (1100, 1001)):
        yield norm(op, around(op, draw.normal(shape, dtype), draw), dtype)


@cases("layer_norm", dtypes=["bf16"])
def many_wide_rows(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """A block, or a cluster, takes several of these in turn. They repeat, to be quick to check."""
    for width, periods in ((2054, 800), (8202, 400)):
        rows, gamma = balanced(draw, width), draw.normal(width, dtype)
        y = tensor(rows * gamma.values, dtype).raw
        yield Case(
            [Tensor(dtype, np.tile(tensor(rows * 4, dtype).raw, (periods, 1))), gamma],
            {"eps": 0.0},
            reference=lambda x, gamma, eps, y=y: repeated_like(y, x),
            dtypes=dtype,
            bits=True,
        )


@cases("layer_norm", "rms_norm", dtypes=FLOATS)
def optional_inputs(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for width in (40, 1031):
        x, vector = draw.normal((5, width), dtype), draw.normal(width, dtype)
        yield norm(op, [x], dtype)
        yield norm(op, [x, vector], dtype, eps=0.5)
        if op == "layer_norm":
            yield norm(op, [x, None, vector], dtype, eps=0)


@cases(*INPUTS, dtypes=FLOATS)
def mixed_dtypes(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """Weights keep their precision and leave x's dtype alone. A residual promotes."""
    for other in (other for other in FLOATS if other != dtype):
        for shape in ((9, 768), (9, 1031), (2, 20_001)):
            x = draw.normal(shape, dtype)
            yield norm(op, around(op, x, draw, weights=other), dtype)
            if "add" in op:
                both = "f64" if "f64" in (dtype, other) else "f32"
                yield norm(op, around(op, x, draw, residual=other), both)


@cases("rms_norm", dtypes=FLOATS)
def eps_defaults_to_that_of_the_arithmetic(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    yield norm(op, [draw.normal((3, 64), dtype, spread=default_eps(op, dtype) ** 0.5)], dtype)


@cases("layer_norm", dtypes=["f32"])
def mean_dwarfs_spread(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for width in (5, 768, 4099, 50_257, 300_001):
        yield norm(op, [draw.normal((3, width), dtype, mean=10_000)], dtype)


@cases("layer_norm", dtypes=["f32", "f16", "bf16"])
def constant_rows_give_zero(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for width in (7, 768, 50_257):
        x = tensor(np.repeat([[0], [0.1], [12_345.678]], width, axis=1), dtype)
        yield Case([x], reference=np.zeros_like, dtypes=dtype, tolerance=EXACT)


@cases(*INPUTS, dtypes=FLOATS)
def special_values(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """An outlier, an infinity or a NaN, wherever it sits. Each row's neighbours are unharmed."""
    for width in (13, 1024, 20_001):
        columns = [0, 1, 3, width // 2, width - 1]
        x = with_row_of_each([np.inf, 3000, np.nan, 1, -np.inf], draw.normal(width, dtype), columns)
        yield norm(op, around(op, Tensor(dtype, x.raw.swapaxes(0, 1).copy()), draw), dtype)


@cases(*INPUTS, dtypes=["f32"])
def refusals(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    inputs = around(op, zeros((2, 6), dtype), draw)
    yield Refusal([zeros((2, 6), "i32"), *inputs[1:]], message="x is i32")
    yield Refusal(inputs, {"eps": -1.0}, message="eps is -1")
    for index, name in list(enumerate(INPUTS[op]))[1:]:
        is_vector = name in ("gain", "bias")
        for shape in ((1,), (1, 6), (2, 3), (5,), ()) if is_vector else ((6,), (2, 5)):
            wrong = [*inputs[:index], zeros(shape, dtype), *inputs[index + 1 :]]
            yield Refusal(wrong, message="expected [6]" if is_vector else "expected [2, 6]")
        wrong = [*inputs[:index], zeros(inputs[index].shape, "i64"), *inputs[index + 1 :]]
        yield Refusal(wrong, message="is i64")


def balanced(draw: Draw, width: int) -> Array:
    """Rows of 1 and -1, whose mean is 0 and whose variance is 1."""
    return draw.rng.permuted(np.tile([1.0, -1.0], (PERIOD, width // 2)), axis=1)


@cases("layer_norm", dtypes=["bf16"], huge=True)
def huge(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    rows = balanced(draw, 1030)
    yield Case(
        [Tensor(dtype, repeated(tensor(rows * 4, dtype).raw))],
        reference=partial(repeated_like, tensor(rows, dtype).raw),
        dtypes=dtype,
        bits=True,
    )


def rotated(x: Array, weight: Array, cos: Array, sin: Array, eps: float, sizes: bool) -> Array:
    if cos.shape[-1] != x.shape[-1]:
        cos, sin = np.tile(cos, 2), np.tile(sin, 2)
    y = normalized(x, eps) * weight
    low, high = np.split(y, 2, axis=-1)
    turned = np.concatenate([-high, low], axis=-1)
    return abs(y * cos) + abs(turned * sin) if sizes else y * cos + turned * sin


def rope(inputs: list[Tensor], **attributes: Any) -> Case:
    chosen = attributes.get("eps", default_eps("qk_norm_rope", inputs[0].dtype))

    def output(index: int, sizes: bool, *arrays: Array, eps: float = chosen) -> Array:
        return rotated(arrays[index], arrays[2 + index], *arrays[4:], eps, sizes)

    def peer(torch: Any, *tensors: Any, eps: float = chosen) -> Any:
        size = tensors[0].shape[-1]
        cos, sin = (each if each.shape[-1] == size else each.tile(2) for each in tensors[4:])
        normed = [torch.rms_norm(tensors[i], [size], tensors[2 + i], eps) for i in range(2)]
        return tuple(
            y * cos + torch.cat([-y[..., size // 2 :], y[..., : size // 2]], -1) * sin
            for y in normed
        )

    return Case(
        inputs,
        attributes,
        reference=lambda *arrays, **_: (output(0, False, *arrays), output(1, False, *arrays)),
        dtypes=[inputs[0].dtype, inputs[1].dtype],
        tolerance=[Tolerance(8, scale=partial(output, index, True)) for index in range(2)],
        peer=peer,
        peer_has_same_dtypes=len({each.dtype for each in inputs}) == 1,
    )


@cases("qk_norm_rope", dtypes=FLOATS)
def heads(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for q, k, angles in [
        ((2, 8, 5, 64), (2, 2, 5, 64), (5, 64)),  # [batch, heads, time, size], with grouped keys
        ((2, 8, 5, 64), (2, 2, 5, 64), (2, 1, 5, 32)),
        ((70, 4, 128), (70, 1, 128), (70, 1, 64)),  # [tokens, heads, size]
        ((3, 6), (3, 6), (3,)),
        ((2,), (2,), (1,)),
        ((3, 2054), (3, 2054), (3, 2054)),
        ((0, 4, 8), (3, 4, 8), (4, 8)),
    ]:
        shapes = (q, k, q[-1], q[-1], angles, angles)
        inputs = [draw.normal(shape, dtype) for shape in shapes]
        yield rope(inputs)
        yield rope(inputs[:2] + [draw.normal(shape, "f32") for shape in shapes[2:]], eps=0.25)


@cases("qk_norm_rope", dtypes=["f32"])
def rope_refusals(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    for shapes, message in [
        (((3, 5), (3, 5), 5, 5, 5, 5), "expected one even size"),
        (((3, 4), (3, 6), 4, 6, 4, 4), "expected one even size"),
        (((3, 4), (3, 4), 4, 1, 4, 4), "k_weight has shape [1], expected [4]"),
        (((3, 4), (3, 4), 4, 4, 4, 2), "sin has shape [2], expected [4]"),
        (((3, 4), (3, 4), 4, 4, 3, 3), "a last axis of 4 or 2"),
        (((3, 4), (2, 4), 4, 4, (3, 4), (3, 4)), "broadcast to k's"),
        (((3, 4), (3, 4), 4, 4, (), ()), "cos has shape [], expected rank at least 1"),
    ]:
        yield Refusal([zeros(shape, dtype) for shape in shapes], message=message)
