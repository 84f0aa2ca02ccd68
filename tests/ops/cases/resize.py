"""max_pool, avg_pool and upsample."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tests.ops import windows
from tests.ops.case import EXACT, Case, Refusal, Tolerance, cases
from tests.ops.tensors import FLOATS, Draw, Tensor, special, tensor, zeros

POOLS = ("max_pool", "avg_pool")
WINDOWS = [
    ((2, 3, 8, 10), {"kernel_size": 2}),
    ((1, 1, 1), {"kernel_size": 1}),
    ((2, 2, 4099), {"kernel_size": 3, "stride": 2, "padding": 1}),
    ((1, 5, 9, 7), {"kernel_size": [3, 2], "stride": [1, 3], "padding": [1, 0]}),
    ((1, 2, 7, 6), {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    ((1, 2, 5, 3), {"kernel_size": 2, "padding": 1, "ceil_mode": True}),
    ((1, 3, 2), {"kernel_size": 3, "stride": 2, "ceil_mode": True}),
    ((2, 2, 5, 6, 7), {"kernel_size": [2, 3, 4], "stride": 2, "padding": 1}),
    ((1, 2, 41, 530), {"kernel_size": 3, "stride": [2, 1], "padding": 1}),
    ((3, 40, 31, 33), {"kernel_size": [31, 33]}),
    ((0, 2, 4, 4), {"kernel_size": 2}),
]
LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}


def pool(op: str, x: Tensor, **attributes: Any) -> Case:
    def peer(torch: Any, x: Any, **window: Any) -> Any:
        return getattr(torch.nn.functional, f"{op}{x.ndim - 2}d")(x, **window)

    def sizes(x: Any, **window: Any) -> Any:
        return windows.avg_pool(abs(x), **window)

    return Case(
        [x],
        attributes,
        reference=getattr(windows, op),
        peer=peer,
        peer_has_same_dtypes=x.dtype in ("f64", "f32"),  # its CPU lacks some in 16 bits
        dtypes=x.dtype,
        tolerance=EXACT if op == "max_pool" else Tolerance(4, sizes),
    )


@cases(*POOLS, dtypes=FLOATS)
def sizes(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape, window in WINDOWS:
        x = draw.normal(shape, dtype, mean=-2)  # so padding with zeros would show in a maximum
        yield pool(op, x, **window)
        if op == "avg_pool" and "padding" in window:
            yield pool(op, x, **window, count_include_pad=False)
    if op == "max_pool":
        yield pool(op, draw.normal((2, 2, 9, 12), dtype), kernel_size=3, dilation=[2, 3], padding=1)


@cases(*POOLS, dtypes=["f32", "bf16"], gpu=True)
def several_for_each_thread(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    x = draw.normal((1, 5, 203, 211), dtype, mean=-2)
    yield pool(op, x, kernel_size=[3, 2], stride=1, padding=1)
    yield pool(op, x, kernel_size=[5, 4], stride=[2, 1], padding=2, ceil_mode=True)
    yield pool(op, x, kernel_size=[2, 7], stride=[3, 1], padding=[0, 3])


@cases(*POOLS, dtypes=FLOATS)
def special_values(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    values = special(dtype).values
    pairs = np.stack(np.broadcast_arrays(values[:, None], np.array([1.5, np.inf, -np.inf])), -1)
    yield pool(op, tensor([pairs, pairs[..., ::-1]], dtype), kernel_size=[1, 2])


@cases(*POOLS, dtypes=["f32"])
def refusals(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    x = zeros((1, 2, 4, 4), dtype)
    yield Refusal([x], message="kernel_size is missing")
    yield Refusal([x], {"kernel_size": 0}, message="kernel_size is [0], expected values from 1")
    yield Refusal([x], {"kernel_size": [2, 5]}, message="the kernel spans 5 along axis 3")
    yield Refusal([x], {"kernel_size": 3, "padding": 2}, message="at most half of kernel_size")
    yield Refusal([zeros((4, 4), dtype)], {"kernel_size": 2}, message="1 to 3 spatial axes")


def resampled(x: Tensor, **attributes: Any) -> Case:
    def peer(torch: Any, x: Any, *, mode: str = "nearest", **rest: Any) -> Any:
        own_mode = mode if mode == "nearest" else LINEAR[x.ndim]
        return torch.nn.functional.interpolate(x, mode=own_mode, **rest)

    # The place of an output is rounded too, by more the further along it is.
    linear = Tolerance(4, float(np.abs(x.values).max(initial=0)) * max(x.shape[2:]))
    return Case(
        [x],
        attributes,
        reference=windows.upsample,
        peer=peer,
        dtypes=x.dtype,
        tolerance=linear if "mode" in attributes else EXACT,
    )


@cases("upsample", dtypes=FLOATS)
def methods(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape, target in (
        ((2, 3, 5, 7), {"scale_factor": 2}),
        ((1, 2, 5, 7), {"scale_factor": 1.5}),
        ((1, 2, 9, 8), {"scale_factor": 0.5}),
        ((1, 2, 5, 7), {"scale_factor": [1.5, 2]}),
        ((1, 2, 5, 7), {"scale_factor": [1, 3]}),
        ((1, 1, 3, 4, 5), {"scale_factor": [2.5, 0.75, 1.7]}),
        ((1, 2, 5, 7), {"size": [13, 3]}),
        ((1, 2, 5, 7), {"size": [5, 1]}),
        ((2, 1, 1), {"size": 4}),
        ((1, 2, 11), {"size": 2053}),
        ((1, 2, 3, 4, 5), {"size": [7, 4, 9]}),
        ((0, 2, 3), {"scale_factor": 3}),
    ):
        x = draw.normal(shape, dtype)
        yield resampled(x, **target)
        yield resampled(x, **target, mode=LINEAR[len(shape)])
        yield resampled(x, **target, mode="linear", align_corners=True)
    yield resampled(tensor([[special(dtype).values]], dtype), scale_factor=3)


@cases("upsample", dtypes=["f32"], gpu=True)
def many_lines(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape in ((1, 7, 101, 91), (3, 11, 131, 1)):
        x = draw.normal(shape, dtype)
        yield resampled(x, scale_factor=3)
        yield resampled(x, scale_factor=3, mode="bilinear")


@cases("upsample", dtypes=["f32"])
def wrong_targets(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    refusal = partial(Refusal, [zeros((1, 2, 4, 4), dtype)])
    yield refusal(message="give either size or scale_factor")
    yield refusal({"size": 8, "scale_factor": 2}, message="give either size or scale_factor")
    yield refusal({"size": [8, 0]}, message="size is [8, 0], expected values from 1")
    yield refusal({"scale_factor": [1, 2, 3]}, message="scale_factor has 3 values, expected one")
    yield refusal({"scale_factor": [2, -1.5]}, message="scale_factor is [2.0, -1.5], expected")
    yield refusal({"size": [2, 1.5]}, message="expected a list of integers")
    yield refusal({"scale_factor": 0.2}, message="leaves nothing of an axis of size 4")
    yield refusal({"scale_factor": 1e300}, message="makes the result too large", code="too_large")
    yield refusal({"size": 8, "mode": "bicubic"}, message="mode is 'bicubic', expected nearest")
    yield refusal({"size": 8, "mode": "trilinear"}, message="trilinear is for 3 spatial axes")
    yield refusal({"size": 8, "align_corners": True}, message="align_corners goes only with linear")
