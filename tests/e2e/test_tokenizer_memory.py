"""Tokenizing takes little memory, even for a text that is one word."""

import pytest

import tensord
from tests.support.process import is_sanitized, memory, needs_own_process

SIZE = 8 << 20


@needs_own_process
def test_the_peak_for_one_long_word(start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint)
    if is_sanitized(daemon):
        pytest.skip("a sanitizer adds to every allocation")
    with daemon.client() as client:
        client.generate("a", max_tokens=1)
        before = memory(daemon, "VmRSS")
        with pytest.raises(tensord.Error, match="prompt has .* tokens"):
            client.generate("a" * SIZE)
    # Merging takes 13 bytes for each letter and the ids 4. The rest is for copies of the message.
    assert memory(daemon, "VmHWM") - before < 24 * SIZE
