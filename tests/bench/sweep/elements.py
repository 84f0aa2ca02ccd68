"""Recipes for the ops that memory bounds: elementwise ones, movement, rows, folds and order."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tests.bench.sweep.draw import DTYPES, INTEGERS, MOST, NUMBERS, PLACE, Case, Draw, recipe

EPS = 1e-5

# The rest have the op's name in torch.
PEERS: dict[str, Callable[..., Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "min": torch.amin,
    "max": torch.amax,
    "stddev": torch.std,
}


def peer_of(op: str) -> Callable[..., Tensor]:
    return PEERS.get(op) or getattr(torch, op)


def dense(view: Tensor) -> Tensor:
    return view.clone(memory_format=torch.contiguous_format)


# ---- Elementwise ----


@recipe("gelu", "gelu_tanh", "relu", "silu", "sigmoid", "tanh", "exp", "expm1", "erf")
@recipe("sin", "cos", "abs", "neg", "floor", "round")
def signed(op: str, draw: Draw) -> Case:
    if op in ("relu", "abs", "neg"):
        draw.among(NUMBERS)
    return Case([draw.normal(draw.shape())], {}, peer_of(op))


@recipe("log", "log1p", "log2", "log10", "sqrt", "bitwise_not")
def positive(op: str, draw: Draw) -> Case:
    if op == "bitwise_not":
        draw.among((*INTEGERS, "bool"))
    return Case([draw.positive(draw.shape())], {}, peer_of(op))


@recipe("cast")
def any_pair(op: str, draw: Draw) -> Case:
    source, target = draw.sample(list(DTYPES), 2)
    draw.dtype = source
    return Case([draw.positive(draw.shape())], {"dtype": target}, lambda x: x.to(DTYPES[target]))


@recipe("cast", "cast_like")
def floats(op: str, draw: Draw) -> Case:
    source, target = draw.sample(("f64", "f32", "f16", "bf16"), 2)
    x = draw.normal(draw.shape(), source)
    if op == "cast_like":
        return Case([x, draw.normal(x.shape, target)], {}, lambda x, like: x.to(like.dtype))
    return Case([x], {"dtype": target}, lambda x: x.to(DTYPES[target]))


def broadcast_to(shape: list[int], draw: Draw) -> list[int]:
    return shape if draw.flag() else [draw.one_of(side, 1) for side in shape]


@recipe("add", "sub", "mul", "div", "floor_divide", "remainder", "pow", "atan2")
@recipe("minimum", "maximum", "eq", "ne", "lt", "le", "gt", "ge")
@recipe("bitwise_and", "bitwise_or", "bitwise_xor")
def broadcast(op: str, draw: Draw) -> Case:
    if op not in ("div", "pow", "atan2"):
        draw.among((*INTEGERS, "bool") if op.startswith("bitwise") else NUMBERS)
    shape = draw.shape()
    a, b = draw.positive(shape), draw.positive(broadcast_to(shape, draw))
    return Case([a, b] if draw.flag() else [b, a], {}, peer_of(op))


@recipe("add", "mul", "div", "pow", "gt")
def number(op: str, draw: Draw) -> Case:
    return Case([draw.positive(draw.shape()), draw.one_of(0.5, 2.0, 3.0)], {}, peer_of(op))


@recipe("mul")
def column_by_row(op: str, draw: Draw) -> Case:
    rows, width = draw.rows(2, 8192)
    return Case([draw.normal([rows, 1]), draw.normal([width])], {}, torch.mul)


@recipe("add")
def odd_row(op: str, draw: Draw) -> Case:
    rows, width = draw.rows(2, 8192)
    return Case([draw.normal([rows, width | 1]), draw.normal([width | 1])], {}, torch.add)


@recipe("where")
def masked(op: str, draw: Draw) -> Case:
    shape = draw.shape()
    mask, other = draw.normal(broadcast_to(shape, draw), "bool"), broadcast_to(shape, draw)
    return Case([mask, draw.normal(shape), draw.normal(other)], {}, torch.where)


@recipe("full", "arange", "rand", "randn")
def made(op: str, draw: Draw) -> Case:
    count, name = draw.elements(), draw.one_of("i64", "f32") if op == "arange" else draw.dtype
    form: Any = {"dtype": DTYPES[name], "device": PLACE}
    attributes = {"shape": [count], "dtype": name}
    if op == "full":
        return Case([], attributes | {"value": 1.5}, partial(torch.full, [count], 1.5, **form))
    peer = partial(peer_of(op), count, **form)
    if op == "arange":
        return Case([], attributes, peer)

    def moments(x: Tensor) -> Tensor:
        """To the nearest quarter, as the streams differ."""
        return (4 * torch.stack(torch.std_mean(x.float()))).round()

    return Case([], attributes | {"seed": 1}, peer, summary=moments)


@recipe("adamw")
def step(op: str, draw: Draw) -> Case:
    shape, steps = draw.shape(), [torch.tensor(10.0, device=PLACE)]
    settings = {"lr": 0.1, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.01}

    def peer(param: Tensor, grad: Tensor, m: Tensor, v: Tensor) -> Any:
        state = [param], [grad], [m], [v], [], steps
        torch._fused_adamw_(*state, **settings, amsgrad=False, maximize=False)
        return param, m, v

    inputs = [draw.normal(shape), draw.positive(shape), draw.normal(shape), draw.positive(shape)]
    return Case(inputs, {"lr": 0.1, "step": 10}, peer)


# ---- Movement ----


def permuted(x: Tensor, axes: list[int]) -> Case:
    return Case([x], {"axes": axes}, lambda x: dense(x.permute(axes)))


@recipe("transpose")
def any_axes(op: str, draw: Draw) -> Case:
    axes = list(range(draw.randint(2, 4)))
    while axes == sorted(axes):
        draw.shuffle(axes)
    return permuted(draw.normal(draw.shape(len(axes)), draw.among((*NUMBERS, "u8"))), axes)


@recipe("transpose")
def odd_sides(op: str, draw: Draw) -> Case:
    return permuted(draw.normal([side | 1 for side in draw.rows(32, 8192)]), [1, 0])


@recipe("transpose")
def three_channels(op: str, draw: Draw) -> Case:
    batch, height, width = draw.shape(3, draw.elements() // 3)
    if draw.flag():
        return permuted(draw.normal([batch, height, width, 3]), [0, 3, 1, 2])
    return permuted(draw.normal([batch, 3, height, width]), [0, 2, 3, 1])


@recipe("reshape")
def flat(op: str, draw: Draw) -> Case:
    return Case([draw.normal(draw.shape())], {"shape": [-1]}, lambda x: dense(x.view(-1)))


@recipe("slice")
def stepped(op: str, draw: Draw) -> Case:
    x = draw.normal(draw.shape())
    axis, step = draw.randrange(x.ndim), draw.one_of(1, 1, 2, 3)
    start = draw.randint(0, x.shape[axis] // 2)
    index = (*[slice(None)] * axis, slice(start, None, step))
    return Case([x], {"axis": axis, "start": start, "step": step}, lambda x: dense(x[index]))


@recipe("concat")
def joined(op: str, draw: Draw) -> Case:
    count = draw.randint(2, 4)
    shape = draw.shape(elements=draw.elements() // count)
    axis = draw.randrange(len(shape))
    sizes = [draw.randint(1, shape[axis]) for _ in range(count)]
    parts = [draw.normal([*shape[:axis], size, *shape[axis + 1 :]]) for size in sizes]
    return Case(parts, {"axis": axis}, lambda *parts: torch.cat(parts, axis))


@recipe("concat")
def odd_widths(op: str, draw: Draw) -> Case:
    rows, width = draw.rows(2, 2048)
    parts = [draw.normal([rows, draw.randint(1, width) // 2 | 1]) for _ in range(3)]
    return Case(parts, {"axis": 1}, lambda *parts: torch.cat(parts, 1))


@recipe("gather", "scatter")
def indexed(op: str, draw: Draw) -> Case:
    x = draw.normal(draw.shape())
    axis = draw.randrange(x.ndim)
    count = draw.size(x.shape[axis] / 8, x.shape[axis])
    if op == "gather":
        inputs = [x, draw.integers([count], 0, x.shape[axis])]
        return Case(inputs, {"axis": axis}, lambda x, indices: x.index_select(axis, indices))
    indices = torch.randperm(x.shape[axis], device=PLACE, generator=draw.generator)[:count]
    inputs = [x, indices, draw.normal(x.narrow(axis, 0, count).shape)]
    return Case(inputs, {"axis": axis}, lambda x, *rest: x.index_copy(axis, *rest))


# ---- Rows ----


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, EPS)


@recipe("layer_norm", "rms_norm", "add_rms_norm", "rms_norm_add")
def normed(op: str, draw: Draw) -> Case:
    shape = draw.rows(16, 16384)
    x, residual, gain, bias = map(draw.normal, (shape, shape, shape[1:], shape[1:]))
    inputs, peer = {
        "layer_norm": (
            [x, gain, bias],
            lambda x, *rest: functional.layer_norm(x, shape[1:], *rest),
        ),
        "rms_norm": ([x, gain], rms_norm),
        "add_rms_norm": ([x, residual, gain], lambda x, y, w: (rms_norm(z := x + y, w), z)),
        "rms_norm_add": ([x, gain, residual], lambda x, w, y: rms_norm(x, w) + y),
    }[op]
    return Case(inputs, {"eps": EPS}, peer)


@recipe("qk_norm_rope")
def heads(op: str, draw: Draw) -> Case:
    size, heads = draw.one_of(64, 80, 128), draw.one_of(4, 12, 16)
    time = max(draw.elements() // (size * heads), 1)
    shapes = [time, heads, size], [time, heads // 4, size], [size], [size], *[[time, 1, size]] * 2

    def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return x * cos + torch.cat([-x[..., size // 2 :], x[..., : size // 2]], -1) * sin

    def peer(q: Tensor, k: Tensor, q_weight: Tensor, k_weight: Tensor, *angles: Tensor) -> Any:
        return rotated(rms_norm(q, q_weight), *angles), rotated(rms_norm(k, k_weight), *angles)

    return Case([draw.normal(shape) for shape in shapes], {"eps": EPS}, peer)


@recipe("softmax", "log_softmax")
def plain(op: str, draw: Draw) -> Case:
    return Case([draw.normal(draw.rows(), spread=3)], {}, partial(peer_of(op), dim=-1))


@recipe("softmax")
def scores(op: str, draw: Draw) -> Case:
    x = draw.normal(draw.rows(16, 4096))
    inputs = [x, draw.normal(x.shape[1:])]
    return Case(inputs, {"scale": 0.5}, lambda x, mask: mask.add(x, alpha=0.5).softmax(-1))


# ---- Folds ----


def folded(op: str, x: Tensor, axis: int | None) -> Case:
    def peer(x: Tensor, y: Tensor | None = None) -> Tensor:
        if op in ("cumsum", "cumprod"):
            return peer_of(op)(x.view(-1) if axis is None else x, axis or 0)
        if op == "rms":
            return x.square().mean(axis).sqrt()
        if op == "mulsum":
            return (x * y).sum(axis)
        return peer_of(op)(x) if axis is None else peer_of(op)(x, axis)

    attributes = {} if axis is None else {"axis": axis}
    return Case([x] * (2 if op == "mulsum" else 1), attributes, peer, drifts="prod" in op)


@recipe("sum", "prod", "mean", "var", "stddev", "rms", "min", "max", "argmin", "argmax")
@recipe("mulsum", "cumsum", "cumprod")
def any_axis(op: str, draw: Draw) -> Case:
    if op in ("sum", "min", "max", "argmin", "argmax", "cumsum"):
        draw.among(NUMBERS)
    shape = draw.shape()
    axis = draw.one_of(None, *range(len(shape)))
    length = math.prod(shape) if axis is None else shape[axis]
    if "prod" in op:  # which must stay within f16's range, as must a sum
        return folded(op, draw.normal(shape, mean=1, spread=0.5 / length), axis)
    return folded(op, draw.normal(shape, mean=length**-0.5, spread=0.5 * length**-0.25), axis)


@recipe("sum", "argmax")
def bf16_rows(op: str, draw: Draw) -> Case:
    return folded(op, draw.normal(draw.rows(64), "bf16", mean=1), 1)


@recipe("cumsum")
def one_line(op: str, draw: Draw) -> Case:
    return folded(op, draw.normal([draw.elements()], "f32", mean=1), None)


# ---- Order ----


def greatest(x: Tensor, k: int, axis: int) -> Case:
    """PyTorch chooses among equal values as it likes, so the indices may differ."""
    return Case([x], {"k": k, "axis": axis}, lambda x: x.topk(k, axis), checked=1)


@recipe("sort", "argsort", "topk", "median")
def lines(op: str, draw: Draw) -> Case:
    shape = draw.shape(elements=draw.elements() // 4)
    axis = draw.one_of(len(shape) - 1, draw.randrange(len(shape)))
    if op == "median":  # of an even number, PyTorch takes the lower of the middle two
        shape[axis] |= 1
        return Case([draw.normal(shape)], {"axis": axis}, lambda x: x.median(axis).values)
    x = draw.normal(shape, draw.among(NUMBERS))
    if op == "topk":
        return greatest(x, draw.size(1, shape[axis]), axis)
    if op == "sort":
        return Case([x], {"axis": axis}, lambda x: x.sort(axis).values)
    return Case([x], {"axis": axis}, lambda x: x.argsort(dim=axis, stable=True))


@recipe("topk")
def few_of_many(op: str, draw: Draw) -> Case:
    return greatest(draw.normal(draw.rows(30_000, MOST)), draw.size(1, 100), 1)


@recipe("median")
def rows(op: str, draw: Draw) -> Case:
    count, width = draw.rows(64, 8192)
    return Case([draw.normal([count, width | 1])], {"axis": 1}, lambda x: x.median(1).values)
