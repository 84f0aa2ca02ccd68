"""Holds the error of f32 Cholesky factors to PyTorch's own. `pytest -s` shows the ratios."""

import numpy as np
import pytest
import torch

from tests.ops.case import Call
from tests.ops.matrices import EPSILON, hard_matrices, residuals
from tests.ops.tensors import tensor


@pytest.mark.parametrize("n", [1, 20, 32, 64, 100, 128, 300, 512, 1000, 1500])
def test_factors_are_as_accurate_as_pytorchs(op_runner, n):
    a = hard_matrices(n)
    theirs, their_info = (each.numpy() for each in torch.linalg.cholesky_ex(torch.from_numpy(a)))
    ours, info = (each.values for each in op_runner.run("cholesky", Call([tensor(a, "f32")])))
    works = their_info == 0

    assert works.mean() > 0.8
    assert not info[works].any()
    assert np.isfinite(ours[works]).all()
    assert (np.diagonal(ours[works], axis1=-2, axis2=-1) > 0).all()

    errors = residuals(a[works], ours[works])
    ratios = errors / np.maximum(residuals(a[works], theirs[works]), EPSILON)
    print(f"\nn = {n}: at most {errors.max() / EPSILON:.2f} eps, {ratios.max():.2f}x PyTorch's")
    assert errors.max() <= 20 * n * EPSILON
    assert ratios.max() <= 8
