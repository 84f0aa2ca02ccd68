"""Gaussian-process regression on noisy samples of a sine."""

import numpy as np

import tensord
from tensord import Array

NOISE = 0.1

random = np.random.default_rng(0)
places = random.uniform(0, 6, (500, 1))
values = np.sin(places) + random.normal(0, NOISE, places.shape)
queries = np.array([[np.pi / 2], [3 * np.pi / 2], [12]])

with tensord.Client() as client:

    def covariance(a: Array, b: Array) -> Array:
        distance = a - b.T
        return client.exp(distance * distance * -0.5)

    x = client.put(places)
    factor, info = client.cholesky(covariance(x, x) + NOISE**2 * np.eye(len(places)))
    cross = covariance(x, client.put(queries))

    mean = cross.T @ client.cholesky_solve(values, factor)
    whitened = client.solve_triangular(factor, cross)
    spread = client.sqrt(1 - client.mulsum(whitened, whitened, axis=0))

    assert info.numpy() == 0, "the covariance is not positive definite"
    for at, value, doubt in zip(queries.flat, mean.numpy().flat, spread.numpy(), strict=True):
        print(f"f({at:.2f}) = {round(value, 1) + 0:.1f} +- {doubt:.1f}")
