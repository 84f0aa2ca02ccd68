"""The windows of one long text run together, and give what they would give one at a time."""

import numpy as np
import pytest

from tests.support.daemon import wait_until
from tests.support.load import ENDLESS, start_endless, state, wait_for_idle
from tests.support.stepping import queued_behind_a_step
from tests.support.two_devices import twice
from tests.support.wire import Wire, request

CONTEXT = 16
LONG_CONTEXT = 128  # with the short one, a GPU might soon finish the endless call
DETAILS = {"stats": ["rank", "entropy", "variance"], "top_logprobs": 3}
LISTS = ["logprobs", "top_logprobs", *DETAILS["stats"]]
IDS = np.random.default_rng(0).integers(600, size=150).tolist()


@pytest.fixture
def start(start_daemon, tiny_checkpoint):
    return lambda *args, context=CONTEXT, **options: start_daemon(
        "--model", tiny_checkpoint, "--max-context", context, *args, **options
    )


def one_window_at_a_time(client, ids, first, stride, **options):
    """Each call fits the context. `first` is the position of the first token to score."""
    lists = {name: [] for name in LISTS}
    begin = 0
    while first < len(ids):
        while begin + CONTEXT <= first:
            begin = min(begin + stride, first - 1)
        end = begin + CONTEXT
        score = client.call("score", context=ids[begin:first], prompt=ids[first:end], **options)
        for name, values in lists.items():
            values += score[name]
        first = end
    return lists


def test_the_bits_are_those_of_each_window_alone(start, device):
    daemon = start("--deterministic", "on", device=twice(device))
    with daemon.client() as client:
        width = client.info().models[0]["width"]
        steering = {"layer": 1, "vector": np.linspace(-1, 1, width).tolist()}
        for stride, first in [(1, 100), (5, 0), (8, 15), (15, 16), (16, 0), (16, 32), (16, 37)]:
            options = DETAILS | ({"steering": steering} if stride == 5 else {})
            score = client.call(
                "score", context=IDS[:first], prompt=IDS[first:], stride=stride, **options
            )
            expected = one_window_at_a_time(client, IDS, first, stride, **options)
            assert {name: score[name] for name in LISTS} == expected, (stride, first)
    wait_for_idle(daemon)


def test_windows_share_a_step(start, faults):
    daemon = start("--step-tokens", 512, **faults.options)
    with Wire(daemon.address) as wire:
        with queued_behind_a_step(daemon, faults, 1):
            wire.send(request(1, "score", prompt=IDS))  # 18 windows
        assert wire.responses(1)[1][1]["count"] == len(IDS) - 1
    assert state(daemon)["steps"] == 2  # with the one that held them back


def test_every_device_takes_windows_and_counts_one_call(start, device):
    daemon = start(context=LONG_CONTEXT, device=twice(device))
    with Wire(daemon.address) as wire, daemon.client() as client:
        wire.send(request(1, "score", **ENDLESS))
        wait_until(lambda: all(each["steps"] > 2 for each in client.info().devices), "both to work")
        assert [each["running"] + each["queued"] for each in client.info().devices] == [1, 1]

        wire.send([2, "cancel", [{"id": 1}]])
        wire.error(1, "cancelled")
        for each in client.info().devices:
            assert (each["running"], each["queued"], each["kv_memory_used"]) == (0, 0, 0)


@pytest.mark.parametrize("slots", [1, 64])
def test_other_calls_pass_a_long_text(start, slots):
    daemon = start("--max-batch", slots, context=LONG_CONTEXT)
    with start_endless(daemon) as wire, daemon.client() as client:
        assert client.score(IDS).count == len(IDS) - 1
        wire.send(request(2, "generate", prompt=[1], max_tokens=3, ignore_eos=True))
        assert len(wire.responses(1)[2][1]["tokens"]) == 3
    wait_for_idle(daemon)
