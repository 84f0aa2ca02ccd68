"""Factors and solves that are too large to send. They are made and checked on the device."""

import numpy as np
import pytest

from tests.ops.matrices import EPSILON

RANK = 8
SAMPLES = 64


def check(client, count, n):
    """The matrices' condition numbers are about 2, so an error is a random walk of n roundings."""
    close = n**0.5 * EPSILON
    x = client.randn(shape=[count, n, RANK], seed=n)
    places = client.arange(shape=[n])
    a = client.gemm(x, x, (places.reshape(n, 1) == places) * float(n), trans_b=True)
    factors, info = client.cholesky(a)
    assert not info.numpy().any()

    rows = np.linspace(0, n - 1, SAMPLES).astype(np.int64)
    for matrix in {0, count - 1}:
        factor = factors[matrix]
        expected = a[matrix][rows].numpy()
        sampled = factor[rows]
        product = client.gemm(sampled.astype("f64"), factor.astype("f64"), trans_b=True).numpy()

        assert not sampled.numpy()[rows[:, None] < np.arange(n)].any()
        assert (np.abs(product - expected).sum(1) <= close * np.abs(expected).sum(1)).all()

        # A column of the matrix solves to one of the identity. Few and many go different ways.
        for columns in (slice(-1, None), slice(None)):
            solved = client.cholesky_solve(expected[columns].T, factor).numpy()
            assert np.abs(solved.T - (rows[columns, None] == np.arange(n))).max() <= close


@pytest.mark.parametrize("count, n", [(1, 5001), (7, 2048), (300, 384)])
def test_more_tiles_than_run_at_once(client, count, n):
    check(client, count, n)


@pytest.mark.parametrize(
    "count, n", [(1, 32_768), (2**13 + 1, 512), (2**17 + 1, 128), (2**21 + 1, 32)]
)
def test_the_largest_matrix_and_batches_of_more_than_2_to_the_31_elements(
    client, device, request, count, n
):
    if device == "cpu" or not request.config.getoption("--huge"):
        pytest.skip("needs --device cuda, --huge, and about 24 GB of the GPU's memory")
    check(client, count, n)
