"""Each allocation that a GPU's convolutions make, failed in turn. A leak shows at the exit."""

import itertools

import numpy as np
import pytest

import tensord
from tests.ops import windows
from tests.support.kept import Kept, floats
from tests.support.unets import Reference, random_weights, save

W, BIAS = floats(8, 8, 31, seed=1), floats(8, seed=2)  # so long a filter goes to cuDNN
NET = random_weights((3,), rank=1)


def convolve(kept, size):
    x = floats(1, 8, 30 + size)
    np.testing.assert_allclose(kept.op("conv", x, W, BIAS), windows.conv(x, W, BIAS), atol=1e-4)


def segment(kept, size):
    x = floats(1, 2, size)
    np.testing.assert_allclose(kept.op("unet", x, model="net"), Reference(NET)(x), atol=1e-4)


@pytest.mark.parametrize(("work", "calls_before"), [(convolve, 0), (segment, 1)])
def test_a_failed_allocation(faults, start_daemon, device, tmp_path, work, calls_before):
    """The first call for a size makes its plans, and a U-Net's second makes its graph."""
    if device == "cpu":
        pytest.skip("only a GPU makes plans")
    path = save(NET, tmp_path / "net.safetensors")
    with start_daemon("--model", path, "--dtype", "f32", **faults.options).client() as client:
        kept, point = Kept(client), faults.off_loop
        for nth in itertools.count(1):
            for _ in range(calls_before):
                work(kept, 3 + nth)
            failures = point.failures
            point.fail(nth)
            try:
                work(kept, 3 + nth)
            except tensord.Error as error:
                assert error.code == "out_of_memory", error
            point.disarm()
            work(kept, 3 + nth)
            if point.failures == failures:
                break
        assert point.failures > (0 if calls_before else 10)
        assert kept.device()["tensor_memory_used"] == 0
