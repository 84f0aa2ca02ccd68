"""Our own convolutions at sizes that fill a GPU. Sums of small integers are exact."""

import numpy as np
import pytest

from tests.ops import windows
from tests.ops.tensors import HALVES, Tensor, rounded, tensor
from tests.support.kept import Kept

# x's shape, the channels that leave, and the stride. On 132 multiprocessors, these take each width
# of tile with each way of splitting it, and most give a block several tiles.
STRIPS = [
    ((1, 48, 9, 9), 24, 1),
    ((45, 16, 9, 57), 24, 1),
    ((1, 96, 9, 9), 24, 1),
    ((150, 48, 9, 14), 70, 1),
    ((150, 48, 9, 28), 24, 1),
    ((20, 96, 9, 14), 70, 1),
    ((70, 48, 9, 40), 70, 1),
    ((45, 48, 9, 11), 200, 1),
    ((45, 48, 9, 40), 136, 1),
    ((150, 96, 9, 28), 60, 1),
    ((300, 48, 9, 9), 136, 2),
    ((45, 48, 21, 57), 24, 2),
    ((45, 96, 21, 57), 24, 2),
    ((300, 48, 9, 11), 136, 2),
    ((300, 48, 9, 40), 24, 2),
    ((9, 96, 21, 128), 24, 2),
    ((150, 48, 9, 40), 136, 2),
]
POINTWISE = [((33, 328, 14, 14), 136), ((9, 264, 24, 33), 40), ((40, 40, 6, 6), 330)]
THIN = [((2, 3, 48, 64), 70, 7), ((3, 7, 21, 25), 9, 3)]

# x's shape, the channels that leave, the taps, and attributes: few and many of each of a product's
# rows, columns and terms.
GATHERED = [
    ((1, 225, 8, 8), 225, (3, 3), {"padding": 1}),
    ((5, 61, 33, 43), 61, (3, 3), {"padding": 1}),
    ((3, 9, 150, 131), 11, (5, 5), {"padding": 2, "stride": 2}),
    ((7, 30, 5001), 27, (3,), {"dilation": 4}),
    ((2, 37, 101, 77), 250, (1, 1), {}),
    ((2, 40, 47, 51), 72, (3, 3), {"padding": 1, "stride": [3, 4], "groups": 4}),
    ((2, 11, 13, 12, 17), 35, (3, 2, 3), {"padding": 1, "stride": 2}),
    ((2, 200, 30, 31), 168, (5, 4), {"padding": [1, 3]}),
    ((1, 9, 700), 13, (29,), {"padding": 30}),
]


@pytest.fixture(autouse=True)
def on_a_gpu(device):
    if device == "cpu":
        pytest.skip("only a GPU has these tiles")


def assert_exact(client, shape, outputs, side, **window):
    random = np.random.default_rng(0)
    shapes = (shape, (outputs, shape[1], side, side), (outputs,))
    inputs = [random.integers(-3, 4, each).astype("f8") for each in shapes]
    expected = windows.conv(*inputs, **window)
    bias = tensor(inputs[2], "f64")  # with which even a small layer is not gathered
    for dtype in HALVES:
        y = Kept(client).op("conv", *(tensor(each, dtype) for each in inputs[:2]), bias, **window)
        np.testing.assert_array_equal(Tensor(dtype, y).values, rounded(expected, dtype))


@pytest.mark.parametrize(("shape", "outputs", "stride"), STRIPS, ids=str)
def test_three_by_three(client, shape, outputs, stride):
    assert_exact(client, shape, outputs, 3, stride=stride, padding=1)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("padding", [[0, 0], [2, 2], [0, 1], [2, 0]], ids=str)
@pytest.mark.parametrize("width", [11, 14, 34])
def test_images_that_share_a_tile_are_padded_apart(client, width, padding, stride):
    assert_exact(client, (140, 16, 11, width), 8, 3, stride=stride, padding=padding)


@pytest.mark.parametrize(("shape", "outputs"), POINTWISE, ids=str)
def test_size_one(client, shape, outputs):
    assert_exact(client, shape, outputs, 1)


@pytest.mark.parametrize(("shape", "outputs", "side"), THIN, ids=str)
def test_few_channels(client, shape, outputs, side):
    assert_exact(client, shape, outputs, side, stride=2, padding=side // 2)


def assert_layer_is_exact(client, op, shape, outputs, taps, **window):
    random, groups = np.random.default_rng(0), window.get("groups", 1)
    channels = (outputs, shape[1] // groups)
    if op == "conv_transpose":
        channels = (shape[1], outputs // groups)
    shapes = [shape, (*channels, *taps), (outputs,)]
    if op == "conv_grad_weight":
        shapes[1:] = [windows.conv(np.zeros(shape), np.zeros(shapes[1]), **window).shape]
        window["kernel_size"] = list(taps)
    inputs = [random.integers(-3, 4, each).astype("f8") for each in shapes]
    expected = getattr(windows, op)(*inputs, **window)
    for dtype in (*HALVES, "f32"):
        y = Kept(client).op(op, *(tensor(each, dtype) for each in inputs), **window)
        np.testing.assert_array_equal(Tensor(dtype, y).values, rounded(expected, dtype))


@pytest.mark.parametrize("op", ["conv", "conv_transpose", "conv_grad_weight"])
@pytest.mark.parametrize(("shape", "outputs", "taps", "window"), GATHERED, ids=str)
def test_gathered(client, op, shape, outputs, taps, window):
    assert_layer_is_exact(client, op, shape, outputs, taps, **window)


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("taps", [3, 4, 5, 7, 9])
def test_depthwise(client, taps, stride):
    large = ((40_001,), (301, 403)) if taps == 3 else ()
    for sizes in ((1003,), (64,), (24, 32), (37, 29), (9, 10, 11), *large):
        window = {"stride": stride, "padding": taps // 2, "groups": 6}
        assert_layer_is_exact(client, "conv", (7, 6, *sizes), 6, [taps] * len(sizes), **window)
