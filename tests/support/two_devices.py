"""A daemon with one device twice, and a call that runs on both."""

import pytest

from tests.support.reference import Reference

CONTEXT = 256  # of the tiny checkpoints


def twice(device):
    return "cpu,cpu" if device == "cpu" else "cuda:0,cuda:0"


def assert_both_serve(client, folder, **options):
    """Each device takes a window, whose context then stays in its prefix cache."""
    ids = list(range(1, CONTEXT + 2))
    reference = Reference(folder)
    expected = [reference.token_logprobs(window)[-1] for window in (ids[:-1], ids[1:])]
    score = client.score(ids[-2:], context=ids[:-2], stride=1, **options)
    assert score.logprobs == pytest.approx(expected, abs=1e-4)
