"""Convolution, pooling and resampling in float64, a tap or an axis at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tests.ops.tensors import Array

PerAxis = int | Sequence[int]


def per_axis(values: PerAxis, image: Array) -> Array:
    return np.broadcast_to(values, image.ndim - 2)


def along_channels(vector: Array, image: Array) -> Array:
    return vector.reshape(-1, *[1] * (image.ndim - 2))


def padded(x: Array, before: Array, after: Array, fill: float = 0) -> Array:
    return np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)], constant_values=fill)


def in_groups(x: Array, groups: int, axis: int = 1) -> Array:
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def taps(
    x: Array, kernel: Sequence[int], counts: Sequence[int], stride: Array, dilation: Array
) -> Iterator[tuple[tuple[Any, ...], Array]]:
    """The index of each tap in a weight, and a view of what it meets in `counts` windows on x."""
    for tap in itertools.product(*map(range, kernel)):
        first = dilation * tap
        yield (
            (..., *tap),
            x[(..., *map(slice, first, first + (np.array(counts) - 1) * stride + 1, stride))],
        )


def conv(x, w, bias=None, *, stride=1, padding=0, dilation=1, groups=1) -> Array:
    stride, padding, dilation = (per_axis(each, x) for each in (stride, padding, dilation))
    whole = padded(x, padding, padding)
    counts = (whole.shape[2:] - dilation * (np.array(w.shape[2:]) - 1) - 1) // stride + 1
    y = np.zeros((len(x), len(w), *counts))
    for tap, met in taps(in_groups(whole, groups), w.shape[2:], counts, stride, dilation):
        y += np.einsum("ngi...,goi->ngo...", met, in_groups(w[tap], groups, 0)).reshape(y.shape)
    return y if bias is None else y + along_channels(bias, y)


def conv_transpose(
    x, w, bias=None, *, stride=1, padding=0, output_padding=0, dilation=1, groups=1
) -> Array:
    stride, padding, dilation = (per_axis(each, x) for each in (stride, padding, dilation))
    sizes = (np.array(x.shape[2:]) - 1) * stride + (np.array(w.shape[2:]) - 1) * dilation + 1
    sizes += output_padding
    y = np.zeros((len(x), w.shape[1] * groups, *sizes))
    for tap, met in taps(in_groups(y, groups), w.shape[2:], x.shape[2:], stride, dilation):
        met += np.einsum("ngi...,gio->ngo...", in_groups(x, groups), in_groups(w[tap], groups, 0))
    y = y[(..., *map(slice, padding, sizes - padding))]
    return y if bias is None else y + along_channels(bias, y)


def conv_grad_weight(x, grad, *, kernel_size, stride=1, padding=0, dilation=1, groups=1) -> Array:
    stride, padding, dilation = (per_axis(each, x) for each in (stride, padding, dilation))
    whole, kernel = in_groups(padded(x, padding, padding), groups), per_axis(kernel_size, x)
    axes = "xyz"[: x.ndim - 2]
    w = np.zeros((grad.shape[1], x.shape[1] // groups, *kernel))
    for tap, met in taps(whole, kernel, grad.shape[2:], stride, dilation):
        sums = np.einsum(f"ngi{axes},ngo{axes}->goi", met, in_groups(grad, groups))
        w[tap] = sums.reshape(w.shape[:2])
    return w


def windows(x, fill, beyond, *, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    """What each tap meets, stacked. `beyond` fills what a last window has past the padding."""
    kernel, padding, dilation = (per_axis(each, x) for each in (kernel_size, padding, dilation))
    stride = kernel if stride is None else per_axis(stride, x)
    whole = padded(x, padding, padding, fill)
    room = whole.shape[2:] - dilation * (kernel - 1) - 1
    counts = (-(-room // stride) if ceil_mode else room // stride) + 1
    counts -= ceil_mode & ((counts - 1) * stride >= x.shape[2:] + padding)
    whole = padded(whole, 0 * stride, stride, beyond)
    return np.stack([met for _, met in taps(whole, kernel, counts, stride, dilation)])


def max_pool(x, **window) -> Array:
    return windows(x, -np.inf, -np.inf, **window).max(0)


def avg_pool(x, *, count_include_pad=True, **window) -> Array:
    counted = windows(np.ones_like(x), count_include_pad, 0, **window).sum(0)
    return windows(x, 0, 0, **window).sum(0) / counted


def upsample(x, *, size=None, scale_factor=None, mode="nearest", align_corners=False) -> Array:
    factors = np.broadcast_to(scale_factor, x.ndim - 2)
    sizes = np.array(x.shape[2:]) * factors if size is None else per_axis(size, x)
    for axis, outputs in enumerate(sizes.astype(int), 2):
        inputs, index = x.shape[axis], np.arange(outputs)
        times, over = (1, factors[axis - 2]) if size is None else (inputs, outputs)
        if inputs == outputs:
            continue
        if mode == "nearest":
            x = x.take(np.minimum(index * times / over, inputs - 1).astype(int), axis)
            continue
        corners = np.linspace(0, inputs - 1, outputs)
        place = corners if align_corners else (index + 0.5) * times / over - 0.5
        shares = [np.interp(place, np.arange(inputs), one) for one in np.eye(inputs)]
        x = np.moveaxis(np.tensordot(x, np.array(shares), (axis, 0)), -1, axis)
    return x
