"""Factors of ill-conditioned matrices, whose values are too sensitive to compare one by one."""

import numpy as np
import pytest

from tests.ops.case import Call
from tests.ops.matrices import EPSILON, hard_matrices, residuals, tridiagonal
from tests.ops.tensors import tensor


@pytest.mark.parametrize("n", [1, 20, 50, 100, 300])
def test_the_factors_reproduce_their_matrices(op_runner, n):
    a = hard_matrices(n)
    factors, info = (each.values for each in op_runner.run("cholesky", Call([tensor(a, "f32")])))

    assert not info.any()
    assert (np.diagonal(factors, axis1=-2, axis2=-1) > 0).all()
    assert not np.triu(factors, 1).any()
    assert residuals(a, factors).max() <= 20 * n * EPSILON


@pytest.mark.parametrize("n", [20, 50, 100, 200])
@pytest.mark.parametrize("scale", [2.0**-130, 2.0**126], ids=["subnormal", "greatest"])
def test_the_ends_of_the_range(op_runner, n, scale):
    a = (tridiagonal(np.random.default_rng(n), n) + np.eye(n)) * scale
    factor, info = (each.values for each in op_runner.run("cholesky", Call([tensor(a, "f32")])))

    assert info == 0
    assert residuals(a, factor) <= 20 * n * EPSILON


def test_a_batch_that_goes_in_parts(op_runner):
    if op_runner.device == "cpu":
        pytest.skip("only a GPU divides a batch to bound its workspace")
    few = hard_matrices(129)[:, 0].copy()
    few[-1, 128, 128] = -1
    many = np.broadcast_to(few, (470, *few.shape))
    alone = op_runner.run("cholesky", Call([tensor(few, "f32")]))
    together = op_runner.run("cholesky", Call([tensor(many, "f32")]))

    assert alone[1].values.tolist() == [0, 0, 0, 0, 0, 129]
    for part, whole in zip(alone, together, strict=True):
        assert (whole.raw.view(np.uint32) == part.raw.view(np.uint32)).all()


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_a_nan_with_every_bit_set_spoils_only_its_column(op_runner, dtype):
    b = tensor(np.ones((200, 2)), dtype)
    b.raw.view(np.uint8)[3, : b.raw.itemsize] = 0xFF
    (x,) = op_runner.run("solve_triangular", Call([tensor(np.tri(200), dtype), b]))

    assert x.values[:3, 0].tolist() == [1, 0, 0]
    assert np.isnan(x.values[3:, 0]).all()
    assert x.values[:, 1].tolist() == [1] + [0] * 199
