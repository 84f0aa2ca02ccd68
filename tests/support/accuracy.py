"""Compares a daemon's log-probabilities with the reference's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tests.support.daemon import Daemon
from tests.support.reference import Array, Reference
from tests.support.together import together

# The most that rounding moves a value, relative to its size. The logits here reach about ten.
ROUNDING = {"f32": 2.0**-24, "f16": 2.0**-11, "bf16": 2.0**-8}


def random_ids(seed: int, count: int) -> list[int]:
    return [int(id) for id in np.random.default_rng(seed).integers(600, size=count)]


def assert_close(got: ArrayLike, expected: ArrayLike, dtype: str) -> None:
    """In 16 bits, a few roundings of a logit. In f32, long sums round many more times."""
    errors = np.abs(np.subtract(got, expected)).ravel()
    unit = ROUNDING[dtype] * (10 if dtype == "f32" else 1)
    assert errors.max() < 100 * unit
    assert errors.mean() < 20 * unit or len(errors) < 20


def assert_close_with_rotation(got: ArrayLike, expected: ArrayLike, dtype: str) -> None:
    """An angle is an f32, as in transformers, so at position 1,000 it is off by up to 1e-4."""
    if dtype == "f32":
        assert np.abs(np.subtract(got, expected)).max() < 1e-3
    else:
        assert_close(got, expected, dtype)


def sampled_logprobs(
    served: Daemon,
    reference: Reference,
    model: str,
    prompts: Sequence[list[int]],
    lengths: Sequence[int],
) -> tuple[list[float], Array]:
    """Those of replies that are generated together: the daemon's, and the reference's."""
    common: dict[str, Any] = {"model": model, "logprobs": True, "ignore_eos": True}
    calls = [
        {"prompt": prompt, "max_tokens": length, "seed": seed, **common}
        for seed, (prompt, length) in enumerate(zip(prompts, lengths, strict=True))
    ]
    replies = together(served, "generate", calls)
    assert [len(reply["tokens"]) for reply in replies] == lengths
    texts = [prompt + reply["tokens"] for prompt, reply in zip(prompts, replies, strict=True)]
    whole = reference.token_logprobs_of(texts)
    expected = [values[-length:] for values, length in zip(whole, lengths, strict=True)]
    return [logprob for reply in replies for logprob in reply["logprobs"]], np.concatenate(expected)
