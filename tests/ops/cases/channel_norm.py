"""batch_norm, group_norm and their gradients."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tests.ops.case import Case, Refusal, Tolerance, cases
from tests.ops.tensors import FLOATS, Array, Draw, Tensor, tensor, zeros
from tests.ops.windows import along_channels, in_groups

INPUTS = {
    "batch_norm": ("x", "running_mean", "running_var", "gamma", "beta"),
    "batch_norm_grad": ("x", "grad", "running_mean", "running_var", "gamma"),
    "group_norm": ("x", "gamma", "beta"),
    "group_norm_grad": ("x", "grad", "gamma"),
}
SHAPES = [(3, 6, 5, 7), (5, 6), (2, 6, 4099), (2, 12, 2, 3, 4), (9, 66, 11, 13)]
SHAPES += [(2, 6, 8, 1030), (70, 6, 8), (70, 6)]


def named(op: str, inputs: tuple[Any, ...]) -> dict[str, Any]:
    return {name: each for name, each in zip(INPUTS[op], inputs, strict=False) if each is not None}


def channel_sums(x: Array) -> Array:
    return x.sum((0, *range(2, x.ndim)))


def set_means(x: Array, groups: int) -> Array:
    """The mean of each element's set: its group, or with no groups its channel."""
    sets = in_groups(x, groups) if groups else x
    axes = tuple(range(2, sets.ndim)) + (() if groups else (0,))
    means = sets.sum(axes, keepdims=True) / np.prod([sets.shape[axis] for axis in axes])
    return np.broadcast_to(means, sets.shape).reshape(x.shape)


def evaluate(op: str, sizes: bool, *inputs: Any, **attributes: Any) -> tuple[Array, ...]:
    """The outputs, or with `sizes` the size of the terms that make up each."""
    given, groups = named(op, inputs), attributes.get("groups", 0)
    x, measures = given["x"], groups or attributes.get("training")
    gamma = along_channels(given.get("gamma", np.ones(1)), x)
    if measures:
        centered = x - set_means(x, groups)
        centered -= set_means(centered, groups)
        variance = set_means(centered**2, groups)
    else:
        centered = x - along_channels(given["running_mean"], x)
        variance = along_channels(given["running_var"], x)
    scale = 1 / np.sqrt(variance + attributes.get("eps", 1e-5))
    size, sign = (abs, -1) if sizes else (np.positive, 1)
    unit = size(centered * scale) + sizes

    if "grad" in given:
        grad, pull = size(given["grad"]), size(given["grad"] * gamma)
        if measures:
            pull = pull - sign * (set_means(pull, groups) + unit * set_means(pull * unit, groups))
        return pull * scale, channel_sums(grad * unit), channel_sums(grad)

    y = unit * size(gamma) + size(along_channels(given.get("beta", np.zeros(1)), x))
    if groups:
        return (y,)
    if not measures:
        return y, size(given["running_mean"]), given["running_var"]
    count = x.size / x.shape[1]
    batch = channel_sums(size(x)) / count, channel_sums(centered**2) / (count - 1)
    share = attributes.get("momentum", 0.1) if "running_mean" in given else 1
    old = size(given.get("running_mean", 0)), given.get("running_var", 0)
    return y, *(one * (1 - share) + new * share for one, new in zip(old, batch, strict=True))


def peer(op: str, torch: Any, *inputs: Any, **attributes: Any) -> Any:
    given, functional = named(op, inputs), torch.nn.functional
    x = given["x"].requires_grad_()
    gamma = given.get("gamma", torch.ones(x.shape[1])).requires_grad_()
    beta = given.get("beta", torch.zeros_like(gamma)).requires_grad_()
    running = [given[name].clone() for name in ("running_mean", "running_var") if name in given]
    if "groups" in attributes:
        y = functional.group_norm(x, attributes.pop("groups"), gamma, beta, **attributes)
    else:
        y = functional.batch_norm(x, *running, gamma, beta, **attributes)
    return (
        torch.autograd.grad(y, (x, gamma, beta), given["grad"])
        if "grad" in given
        else (y, *running)
    )


def case(op: str, inputs: list[Any], has_peer: bool = True, **attributes: Any) -> Case:
    given = named(op, tuple(inputs))
    dtype = given["x"].dtype
    wide = "f64" if dtype == "f64" else "f32"
    of_vectors = given.get("gamma", given["x"]).dtype if "groups" in attributes else wide
    dtypes = [dtype] if op == "group_norm" else [dtype, of_vectors, of_vectors]

    def terms(index: int, *inputs: Any, **attributes: Any) -> Array:
        return evaluate(op, True, *inputs, **attributes)[index]

    return Case(
        inputs,
        attributes,
        reference=partial(evaluate, op, False),
        peer=partial(peer, op) if has_peer else None,
        peer_has_same_dtypes="gamma" in given,
        dtypes=dtypes,
        tolerance=[Tolerance(16, partial(terms, index)) for index in range(len(dtypes))],
    )


def around(op: str, x: Tensor, draw: Draw) -> list[Tensor]:
    """All of the op's inputs, in the dtypes that PyTorch has for them."""
    of_vectors = x.dtype if x.dtype == "f64" or op.startswith("group") else "f32"
    return [x] + [
        draw.normal(x.shape, x.dtype)
        if name == "grad"
        else draw.uniform(x.shape[1], of_vectors, 0.2, 2)
        for name in INPUTS[op][1:]
    ]


def modes(op: str) -> list[dict[str, Any]]:
    if op.startswith("group"):
        return [{"groups": 1}, {"groups": 3, "eps": 0.5}]
    return [{"training": True}, {"eps": 0.5}]


@cases(*INPUTS, dtypes=FLOATS)
def shapes(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape in SHAPES:
        inputs = around(op, draw.normal(shape, dtype, mean=0.5), draw)
        yield from (case(op, inputs, **mode) for mode in modes(op))


@cases(*INPUTS, dtypes=["f64", "f16"], gpu=True)
def sets_of_many_planes(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape in (
        ((3, 2100, 3), (2, 300, 17))
        if op.startswith("group")
        else ((1500, 3, 5), (300, 3, 17), (9, 2100, 1), (3, 2100, 17))
    ):
        yield case(op, around(op, draw.normal(shape, dtype, mean=0.5), draw), **modes(op)[0])


@cases("group_norm_grad", dtypes=["f32"], gpu=True)
def a_set_of_very_many_blocks(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    yield case(op, around(op, draw.normal((1, 140_000), dtype), draw), groups=1)


@cases(*INPUTS, dtypes=["f64", "f32"], gpu=True)
def a_first_element_far_from_the_rest(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for plane in (1031, 40_001):
        x = draw.normal((1, 6, plane), dtype).values
        x[0, ::2, 0] = 30
        yield from (case(op, around(op, tensor(x, dtype), draw), **mode) for mode in modes(op))


@cases("batch_norm", "batch_norm_grad", dtypes=["f32", "bf16"], gpu=True)
def many_elements_with_running_statistics(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape in ((3, 7, 25_013), (2503, 71, 3)):
        yield case(op, around(op, draw.normal(shape, dtype), draw), **modes(op)[1])


@cases("batch_norm_grad", "group_norm_grad", dtypes=["f32"])
def a_gradient_of_another_dtype(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for plane in (1031, 5):
        x, _, *rest = around(op, draw.normal((2, 6, plane), dtype), draw)
        yield case(op, [x, draw.normal(x.shape, "bf16"), *rest], has_peer=False, **modes(op)[0])


@cases(*INPUTS, dtypes=["f32", "bf16"])
def optional_inputs(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    inputs = around(op, draw.normal((3, 6, 5), dtype), draw)
    needed = inputs[: 2 if op.endswith("grad") else 1]
    yield case(op, needed, has_peer=op.startswith("group"), **modes(op)[0])
    yield case(op, inputs[:-1], **modes(op)[1])
    if op == "batch_norm":
        yield case(op, inputs, training=True, momentum=0.7)


@cases(*INPUTS, dtypes=["f64", "f32"])
def a_mean_that_dwarfs_the_spread(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    inputs = around(op, draw.normal((4, 6, 300), dtype, mean=10_000), draw)
    yield case(op, inputs, has_peer=dtype == "f32", **modes(op)[0])


@cases("batch_norm", "group_norm", dtypes=FLOATS)
def an_infinity_spoils_only_its_set(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    x = draw.normal((2, 6, 9), dtype).values
    x[1, 0, 8] = np.nan if op == "batch_norm" else np.inf
    yield from (case(op, around(op, tensor(x, dtype), draw), **mode) for mode in modes(op))


@cases(*INPUTS, dtypes=["f32"])
def empty(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape in ((0, 6, 4), (2, 6, 0), (2, 0, 4)):
        yield case(op, around(op, zeros(shape, dtype), draw), has_peer=False, **modes(op)[1])


@cases(*INPUTS, dtypes=["f32"])
def refusals(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    inputs, mode = around(op, zeros((2, 6, 4), dtype), draw), modes(op)[0]
    needed = inputs[: 2 if op.endswith("grad") else 1]
    for index, name in list(enumerate(INPUTS[op]))[1:]:
        for shape in ((1,), (1, 6)):
            wrong = [*inputs[:index], zeros(shape, dtype), *inputs[index + 1 :]]
            yield Refusal(wrong, mode, message=f"{name} has shape")
    yield Refusal([zeros(6, dtype), *inputs[1:]], mode, message="x has shape [6]")
    if op.startswith("group"):
        yield Refusal(inputs, message="groups is missing")
        yield Refusal(inputs, {"groups": 4}, message="expected a divisor of the 6 channels")
        yield Refusal(inputs, {"groups": 0}, message="groups is 0")
        return
    yield Refusal(needed, message="give running_mean and running_var, or set training")
    yield Refusal(inputs[: len(needed) + 1], mode, message="give both running_mean and running_var")
    yield Refusal(around(op, zeros((1, 6), dtype), draw), mode, message="more than one value")
    if op == "batch_norm":
        yield Refusal(inputs, {"momentum": 1.5}, message="momentum is 1.5, expected 0 to 1")
