"""Our own 16-bit convolutions at sizes that fill a GPU. Sums of small integers are exact."""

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


@pytest.fixture(autouse=True)
def on_a_gpu(device):
    if device == "cpu":
        pytest.skip("only a GPU has these tiles")


def assert_exact(client, shape, outputs, side, **window):
    random = np.random.default_rng(0)
    shapes = (shape, (outputs, shape[1], side, side), (outputs,))
    inputs = [random.integers(-3, 4, each).astype("f8") for each in shapes]
    expected = windows.conv(*inputs, **window)
    for dtype in HALVES:
        y = Kept(client).op("conv", *(tensor(each, dtype) for each in inputs), **window)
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
