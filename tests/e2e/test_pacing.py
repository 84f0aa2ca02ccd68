"""On the CPU, a step runs little else while anyone streams. A unit test checks how much."""

import pytest

from tests.support.load import state, wait_for_state
from tests.support.wire import Wire, request

FULL_STEP = 255  # the rows of one window


@pytest.mark.parametrize("scored", ["a", "b"], ids=["the same model", "another model"])
def test_scoring_gives_way_to_a_stream(start_daemon, faults, tiny_checkpoint, device, scored):
    if device != "cpu":
        pytest.skip("a GPU's steps are short enough as they are")
    models = ["--model", f"a={tiny_checkpoint}", "--model", f"b={tiny_checkpoint}"]
    daemon = start_daemon(*models, **faults.options)

    def rows_scored_by(tokens):
        """Steps on until the stream has so many tokens. The step that is then held counts too."""
        while (now := state(daemon))["generated_tokens"] < tokens:
            faults.step.stall()
            faults.step.wait_for_stall()
        return now["prompt_tokens"]

    with Wire(daemon.address) as bulk, Wire(daemon.address) as wire, faults.step.stalled():
        bulk.send(request(1, "score", model=scored, prompt=[1] * 100_000, stride=256))
        faults.step.wait_for_stall()
        wire.send(request(1, "generate", prompt=[1], max_tokens=6, ignore_eos=True, stream=True))
        wait_for_state(daemon, queued=1)

        # However long these steps seem to take, the first allowances are of 4 and 8 rows at most.
        before = rows_scored_by(2)
        assert 0 < rows_scored_by(4) - before <= 4 + 8

        before = rows_scored_by(6)
        for _ in range(3):
            faults.step.stall()
            faults.step.wait_for_stall()
        assert state(daemon)["prompt_tokens"] - before > FULL_STEP
