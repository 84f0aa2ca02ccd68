"""Holds the error of f32 Cholesky factors to PyTorch's own. `pytest -s` shows the ratios."""

import numpy as np
import pytest
import torch

from tests.ops.case import Call
from tests.ops.matrices import EPSILON, hard_matrices, residuals
from tests.ops.tensors import tensor


def peers(device):
    """PyTorch factors with LAPACK on the one, and with cuSOLVER on the other."""
    return ["cpu", "cuda"] if device != "cpu" and torch.cuda.is_available() else ["cpu"]


@pytest.mark.parametrize("n", [1, 20, 32, 64, 100, 128, 300, 512, 1000, 1500])
def test_factors_are_as_accurate_as_pytorchs(op_runner, n):
    a = hard_matrices(n)
    ours, info = (each.values for each in op_runner.run("cholesky", Call([tensor(a, "f32")])))
    errors = residuals(a, ours)

    for peer in peers(op_runner.device):
        results = torch.linalg.cholesky_ex(torch.from_numpy(a).to(peer))
        theirs, their_info = (each.cpu().numpy() for each in results)
        works = their_info == 0

        assert works.mean() > 0.8
        assert not info[works].any()
        assert np.isfinite(ours[works]).all()
        assert (np.diagonal(ours[works], axis1=-2, axis2=-1) > 0).all()

        worst = errors[works].max() / EPSILON
        ratio = (errors[works] / np.maximum(residuals(a[works], theirs[works]), EPSILON)).max()
        print(f"\nn = {n}: at most {worst:.2f} eps, {ratio:.2f}x PyTorch's on {peer}")
        assert worst <= 20 * n
        assert ratio <= 8
