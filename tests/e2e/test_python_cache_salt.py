"""Every model call of the Python clients takes `cache_salt`."""

import pytest

import tensord
from tests.support.load import state

PROMPT = list(range(7, 47))  # more than a page


def test_only_calls_with_the_same_salt_share_a_prefix(style, start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint)
    client = style.connect(daemon.address)
    calls = [
        lambda salt: style.wait(client.generate(PROMPT, max_tokens=1, cache_salt=salt)),
        lambda salt: style.result(client.stream(PROMPT, max_tokens=1, cache_salt=salt)),
        lambda salt: style.wait(client.score([1], context=PROMPT, cache_salt=salt)),
        lambda salt: list(style.each(client.score_many([[1]], context=PROMPT, cache_salt=salt))),
    ]
    for number, call in enumerate(calls):
        before = state(daemon)["cached_tokens"]
        call(f"user {number}")
        assert state(daemon)["cached_tokens"] == before
        call(f"user {number}")
        assert state(daemon)["cached_tokens"] > before


@pytest.mark.parametrize("method", ["tokenize", "detokenize", "generate", "score", "forward"])
def test_a_salt_has_at_most_256_bytes(client, method):
    call, given = getattr(client, method), [1] if method == "detokenize" else "a"
    call(given, cache_salt="é" * 128)
    with pytest.raises(tensord.Error, match="cache_salt"):
        call(given, cache_salt="é" * 129)
