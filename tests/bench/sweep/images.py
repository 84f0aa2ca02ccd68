"""Recipes for the ops on images."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tests.bench.sweep.draw import DTYPES, ON_GPU, PLACE, PRODUCTS, Case, Draw, recipe
from tests.ops.cases import unet
from tests.support.unets import random_weights

EPS = 1e-5
WIDEST = 256 if ON_GPU else 64  # in channels


def image(draw: Draw, channels: int, rank: int = 2, share: float = 1) -> Tensor:
    """It has that share of a case's elements, or else the least size."""
    positions = max(draw.elements() * share / channels, 64)
    batch = draw.size(1, min(positions / 64, 16))
    sides = [
        draw.size(0.7 * (side := (positions / batch) ** (1 / rank)), side) for _ in range(rank)
    ]
    return draw.normal([batch, channels, *(max(side, 8) for side in sides)])


def convolved(op: str, draw: Draw, x: Tensor, outputs: int, taps: int, groups: int = 1) -> Case:
    rank, inputs = x.ndim - 2, x.shape[1]
    options = {"stride": draw.one_of(1, 1, 2), "padding": taps // 2, "groups": groups}
    channels = (
        (inputs, outputs // groups) if op == "conv_transpose" else (outputs, inputs // groups)
    )
    w = draw.normal([*channels, *[taps] * rank], spread=(inputs // groups * taps**rank) ** -0.5)
    if op != "conv_grad_weight":
        peer = partial(getattr(functional, f"{op}{rank}d"), **options)
        return Case([x, w, draw.normal([outputs])], options, peer)
    sides = [(side - 1) // options["stride"] + 1 for side in x.shape[2:]]
    grad = draw.normal([x.shape[0], outputs, *sides], spread=math.prod(sides) ** -0.5)
    weight_grad = getattr(torch.nn.grad, f"conv{rank}d_weight")
    attributes = options | {"kernel_size": taps}
    return Case([x, grad], attributes, lambda x, grad: weight_grad(x, w.shape, grad, **options))


@recipe("conv", "conv_transpose", "conv_grad_weight")
def any_layer(op: str, draw: Draw) -> Case:
    draw.among(PRODUCTS)
    inputs, outputs = draw.size(3, WIDEST), draw.size(8, WIDEST)
    x = image(draw, inputs, draw.one_of(1, 2, 2, 2), share=min(inputs / outputs, 1) / 4)
    return convolved(op, draw, x, outputs, draw.one_of(1, 3, 3, 5))


@recipe("conv")
def in_f32(op: str, draw: Draw) -> Case:
    draw.dtype, channels = "f32", draw.size(16, WIDEST)
    return convolved(op, draw, image(draw, channels, share=1 / 4), channels, 3)


@recipe("conv")
def depthwise(op: str, draw: Draw) -> Case:
    draw.among(PRODUCTS)
    channels = draw.size(8, 4 * WIDEST)
    x = image(draw, channels, draw.one_of(1, 2, 2))
    return convolved(op, draw, x, channels, draw.one_of(3, 3, 5, 7), groups=channels)


@recipe("max_pool", "avg_pool")
def windows(op: str, draw: Draw) -> Case:
    taps = draw.one_of(2, 2, 3, 5)
    options = {"kernel_size": taps, "stride": draw.one_of(1, 2, taps), "padding": (taps - 1) // 2}
    peer = partial(getattr(functional, f"{op}2d"), **options)
    return Case([image(draw, draw.size(3, WIDEST))], options, peer)


@recipe("upsample")
def scaled(op: str, draw: Draw) -> Case:
    options = {"scale_factor": draw.one_of(2, 2, 3), "mode": draw.one_of("nearest", "bilinear")}
    x = image(draw, draw.size(3, WIDEST), share=1 / 8)
    return Case([x], options, partial(functional.interpolate, **options))


@recipe("batch_norm", "batch_norm_grad")
def by_channel(op: str, draw: Draw) -> Case:
    x, training = image(draw, draw.size(3, WIDEST)), draw.flag()
    kept = "f64" if draw.dtype == "f64" else "f32"
    mean, gamma, beta = (draw.normal(x.shape[1:2], kept) for _ in range(3))
    variance, options = mean.abs() + 1, {"training": training, "eps": EPS}
    if op == "batch_norm":
        peer = partial(functional.batch_norm, **options)
        return Case([x, mean, variance, gamma, beta], options, peer)

    # PyTorch has the statistics from its forward pass.
    _, *saved = torch.native_batch_norm(x, gamma, beta, mean, variance, training, 0.0, EPS)

    def backward(x: Tensor, grad: Tensor, mean: Tensor, variance: Tensor, gamma: Tensor) -> Any:
        arguments = grad, x, gamma, mean, variance, *saved, training, EPS, [True] * 3
        return torch.ops.aten.native_batch_norm_backward(*arguments)

    return Case([x, draw.normal(x.shape), mean, variance, gamma], options, backward)


@recipe("group_norm", "group_norm_grad")
def by_group(op: str, draw: Draw) -> Case:
    groups = draw.size(1, 32)
    x = image(draw, groups * draw.size(1, 8))
    gamma, beta = (draw.normal(x.shape[1:2]) for _ in range(2))
    options = {"groups": groups, "eps": EPS}
    if op == "group_norm":
        return Case([x, gamma, beta], options, lambda x, *rest: torch.group_norm(x, groups, *rest))
    sizes = *x.shape[:2], math.prod(x.shape[2:]), groups
    saved = {
        dtype: torch.native_group_norm(x.to(dtype), gamma.to(dtype), None, *sizes, EPS)[1:]
        for dtype in (x.dtype, torch.float32)
    }

    def backward(x: Tensor, grad: Tensor, gamma: Tensor) -> Any:
        arguments = grad, x, *saved[x.dtype], gamma, *sizes, [True] * 3
        return torch.ops.aten.native_group_norm_backward(*arguments)

    return Case([x, draw.normal(x.shape), gamma], options, backward, checked=1)


@recipe("unet")
def given_weights(op: str, draw: Draw) -> Case:
    dtype, width = DTYPES[draw.among(PRODUCTS)], draw.size(4, WIDEST / 4)
    made = random_weights((width, 2 * width, 4 * width), seed=draw.getrandbits(32))
    weights = [torch.from_numpy(each).to(PLACE, dtype) for each in made.values()]
    return Case([image(draw, 2, share=1 / (4 * width)), *weights], {}, partial(unet.peer, torch))
