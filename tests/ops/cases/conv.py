"""conv, conv_transpose and conv_grad_weight."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tests.ops import windows
from tests.ops.case import Case, Refusal, Tolerance, cases
from tests.ops.tensors import FLOATS, HALVES, Array, Draw, Tensor, tensor, zeros
from tests.support.reference import ACTIVATIONS

FORWARD = ("conv", "conv_transpose")
OPS = (*FORWARD, "conv_grad_weight")
OWN_NAMES = {"gelu_tanh": "gelu_new"}

# x's shape, the channels that leave, the kernel, and attributes.
LAYERS = [
    ((2, 3, 9, 11), 5, (3, 3), {"padding": 1}),
    ((1, 1, 1), 1, (1,), {}),
    ((3, 4, 301), 6, (5,), {"stride": 3, "padding": 4, "dilation": 2, "groups": 2}),
    ((1, 7, 6, 5), 9, (1, 1), {}),
    ((2, 3, 17, 12), 8, (7, 7), {"stride": 2, "padding": 3}),
    ((1, 6, 8, 13), 12, (3, 2), {"stride": [1, 4], "dilation": [3, 2], "groups": 6}),
    ((1, 2, 7, 7), 3, (2, 2), {"stride": 5, "padding": [0, 3]}),
    ((2, 4, 5, 6, 7), 2, (3, 1, 2), {"stride": [2, 1, 2], "padding": [1, 0, 1], "groups": 2}),
    ((1, 67, 12, 13), 133, (3, 3), {"padding": 1}),
    ((2, 64, 8, 24), 128, (1, 1), {}),
    ((3, 168, 6, 6), 70, (1, 1), {}),
    ((2, 3, 20, 24), 70, (3, 5), {"padding": [1, 2]}),
    ((2, 2, 5, 6, 7), 9, (3, 2, 3), {"stride": [2, 1, 2], "padding": 2, "dilation": [1, 3, 2]}),
    ((5, 24, 7, 7), 40, (3, 3), {"padding": 1}),
    ((3, 32, 7, 7), 70, (3, 3), {"padding": 1}),
    ((1, 16, 11, 18), 5, (3, 3), {"stride": 2, "padding": [0, 2]}),
    ((2, 21, 4, 10), 16, (3, 3), {"padding": 1}),
    ((1, 8, 4, 4, 6), 16, (3, 3, 3), {"padding": 1}),
    ((2, 16, 8, 8), 16, (3, 3), {"padding": 1, "groups": 16}),
    ((2, 4, 1, 9), 6, (1, 3), {"stride": [40_000, 2], "padding": [0, 1], "groups": 2}),
]


def reference(
    op: str, *inputs: Any, activation: str = "", tf32: bool = False, **window: Any
) -> Any:
    y = getattr(windows, op)(*inputs, **window)
    return ACTIVATIONS[OWN_NAMES.get(activation, activation)](y) if activation else y


def terms(op: str, *inputs: Any, activation: str = "", **attributes: Any) -> Array:
    return reference(op, *(None if each is None else abs(each) for each in inputs), **attributes)


def peer(op: str, torch: Any, x: Any, *rest: Any, activation: str = "", **window: Any) -> Any:
    functional, rank = torch.nn.functional, x.ndim - 2
    if op == "conv_grad_weight":
        kernel = np.broadcast_to(window.pop("kernel_size"), rank).tolist()
        shape = (rest[0].shape[1], x.shape[1] // window.get("groups", 1), *kernel)
        return getattr(torch.nn.grad, f"conv{rank}d_weight")(x, shape, rest[0], **window)
    y = getattr(functional, f"{op}{rank}d")(x, *rest, **window)
    if activation == "gelu_tanh":
        return functional.gelu(y, approximate="tanh")
    return getattr(functional, activation)(y) if activation else y


def case(op: str, inputs: list[Any], dtype: str, has_peer: bool = True, **attributes: Any) -> Case:
    precision = "f16" if attributes.get("tf32") else None  # TF32 has f16's ten bits
    return Case(
        inputs,
        attributes,
        reference=partial(reference, op),
        peer=partial(peer, op) if has_peer else None,
        peer_has_same_dtypes=all(each.dtype == dtype for each in inputs),
        dtypes=dtype,
        tolerance=Tolerance(4, partial(terms, op), precision),
    )


def layer(
    op: str, x: Tensor, channels: int, kernel: tuple[int, ...], window: dict[str, Any], draw: Draw
) -> tuple[list[Tensor], dict[str, Any]]:
    groups = window.get("groups", 1)
    if op == "conv_transpose":
        w = draw.normal((x.shape[1], channels // groups, *kernel), x.dtype)
    else:
        w = draw.normal((channels, x.shape[1] // groups, *kernel), x.dtype)
    if op in FORWARD:
        return [x, w, draw.normal(channels, x.dtype)], window
    shape = windows.conv(np.zeros(x.shape), w.values, **window).shape
    return [x, draw.normal(shape, x.dtype)], {**window, "kernel_size": kernel}


@cases(*OPS, dtypes=FLOATS)
def layers(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape, *rest in LAYERS:
        inputs, attributes = layer(op, draw.normal(shape, dtype), *rest, draw)
        yield case(op, inputs, dtype, **attributes)


@cases("conv", dtypes=["f32", "bf16"])
def depthwise(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """Planes of several tiles, down and across."""
    for shape, channels, kernel, window in (
        ((1, 2, 9001), 4, (4,), {"stride": 2, "padding": 3, "dilation": 3}),
        ((2, 2, 75, 70), 2, (7, 7), {"padding": 3}),
        ((1, 2, 21, 301), 2, (3, 5), {"stride": [2, 3], "padding": [4, 1]}),
    ):
        x = draw.normal(shape, dtype)
        inputs, attributes = layer(op, x, channels, kernel, {**window, "groups": 2}, draw)
        yield case(op, inputs, dtype, **attributes, activation="relu")


@cases("conv_transpose", dtypes=FLOATS)
def output_padding(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    inputs = [draw.normal((2, 3, 5, 4), dtype), draw.normal((3, 2, 3, 3), dtype)]
    yield case(op, inputs, dtype, stride=2, padding=1, output_padding=1)
    yield case(op, inputs, dtype, stride=[4, 1], dilation=[2, 3], output_padding=[3, 2])
    yield case(op, inputs, dtype, stride=6, dilation=4, padding=5)


@cases(*FORWARD, dtypes=FLOATS)
def activations(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for channels in (2, 10):
        inputs, _ = layer(op, draw.normal((2, channels, 19), dtype), 3, (2,), {}, draw)
        for activation in ("relu", "gelu", "gelu_tanh", "silu"):
            yield case(op, inputs, dtype, activation=activation)
        yield case(op, inputs[:2], dtype, activation="relu", stride=2)


@cases(*OPS, dtypes=["f32"])
def tf32(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    inputs, window = layer(op, draw.normal((1, 16, 8, 8), dtype), 16, (3, 3), {}, draw)
    yield case(op, inputs, dtype, has_peer=False, tf32=True, **window)


@cases(*OPS, dtypes=FLOATS)
def special_values_stay_in_their_windows(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for channels, groups in ((3, 1), (9, 1), (6, 2)):
        x = draw.normal((2, channels, 9, 9), dtype).values
        x[0, 0, 0, 0], x[0, 1, 4, 8], x[1, 1, 6, 2] = np.inf, -np.inf, np.nan
        inputs, window = layer(
            op, tensor(x, dtype), 2, (3, 3), {"stride": 2, "groups": groups}, draw
        )
        yield case(op, inputs, dtype, **window)
        if op in FORWARD:
            yield case(op, inputs, dtype, **window, activation="relu")


@cases("conv", dtypes=HALVES)
def special_values_stay_in_their_images(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    x = draw.normal((3, 16, 6, 6), dtype).values
    x[0, 0, 5, 5], x[1, 15, 0, 0], x[1, 1, 4, 5] = np.inf, -np.inf, np.nan
    for side in (1, 3):
        inputs, window = layer(op, tensor(x, dtype), 3, (side, side), {"padding": side // 2}, draw)
        yield case(op, inputs[:2], dtype, **window)
        yield case(op, [*inputs[:2], draw.normal(3, "f32")], dtype, **window, activation="relu")


@cases(*OPS, dtypes=HALVES)
def long_sums_are_in_f32(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    ones = partial(np.ones, dtype=np.float32)
    shapes = {
        "conv": (1, 5000, 1),
        "conv_transpose": (5000, 1, 1),
        "conv_grad_weight": (5000, 1, 1),
    }
    x = (1, 5000, 1) if op in FORWARD else (5000, 1, 1)
    kernel = {} if op in FORWARD else {"kernel_size": 1}
    yield case(op, [tensor(ones(x), dtype), tensor(ones(shapes[op]), dtype)], dtype, **kernel)


@cases(*OPS, dtypes=FLOATS)
def empty(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape, channels in (((0, 2, 5), 3), ((2, 0, 5), 3), ((2, 2, 5), 0)):
        inputs, window = layer(op, zeros(shape, dtype), channels, (3,), {}, draw)
        yield case(op, inputs, dtype, has_peer=False, **window)


@cases(*FORWARD, dtypes=["bf16"])
def promotion(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    x = draw.normal((1, 4, 6, 6), dtype)
    for of_w, of_bias, result in (("bf16", "f32", "bf16"), ("f16", "f16", "f32"), ("f64",) * 3):
        yield case(op, [x, draw.normal((4, 4, 3, 3), of_w), draw.normal(4, of_bias)], result)


@cases(*FORWARD, dtypes=["f32"])
def refusals(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    x, w = zeros((1, 4, 6, 6), dtype), zeros((4, 4, 3, 3), dtype)
    for shape in ((1,), (), (5,), (1, 4), (4, 1, 1)):
        yield Refusal([x, w, zeros(shape, dtype)], message="bias has shape")
    yield Refusal([zeros((4, 6), dtype), w], message="and then 1 to 3 spatial axes")
    yield Refusal([zeros((1, 4, 0, 6), dtype), w], message="no spatial axis may be empty")
    yield Refusal([zeros(x.shape, "i32"), w], message="x is i32")
    yield Refusal([x, zeros((4, 4, 3), dtype)], message="w has shape [4, 4, 3]")
    yield Refusal([x, zeros((3, 3, 3, 3), dtype)], message="w has shape [3, 3, 3, 3], expected")
    yield Refusal([x, zeros((4, 4, 0, 3), dtype)], message="w's kernel is [0, 3]")
    for attributes, message in (
        ({"groups": 3}, "groups is 3, expected a divisor of the 4 channels of x"),
        ({"groups": 0}, "groups is 0"),
        ({"stride": 0}, "stride is [0], expected values from 1"),
        ({"stride": [1, 1, 1]}, "one for each spatial axis of [1, 4, 6, 6]"),
        ({"padding": -1}, "padding is [-1], expected values from 0"),
        ({"dilation": 1 << 62}, "expected values from 1 to 2,147,483,647"),
    ):
        yield Refusal([x, w], attributes, message=message)
    if op == "conv":
        yield Refusal([x, w], {"dilation": 3}, message="the kernel spans 7 along axis 2")
    else:
        yield Refusal([x, w], {"output_padding": 1}, message="less than the stride or the dilation")
        yield Refusal([x, w], {"padding": 4}, message="leaves nothing of 8 outputs")
        yield Refusal([x, w], {"stride": (1 << 31) - 1}, message="", code="too_large")


@cases("conv_grad_weight", dtypes=["f32"])
def wrong_gradients(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    x, grad = zeros((1, 4, 6, 6), dtype), zeros((1, 3, 4, 4), dtype)
    yield Refusal([x, grad], message="kernel_size is missing")
    yield Refusal([x, grad], {"kernel_size": 2}, message="expected [1, 3, 5, 5]")
    yield Refusal([x, grad], {"kernel_size": 3, "groups": 2}, message="the 3 channels of grad")
