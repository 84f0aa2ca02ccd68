"""Holds a test build's device between steps, so that a test decides what each step finds."""

from collections.abc import Iterator
from contextlib import contextmanager

from tests.support.daemon import Daemon, wait_until
from tests.support.faults import Faults
from tests.support.load import state
from tests.support.wire import Wire, request


@contextmanager
def queued_behind_a_step(daemon: Daemon, faults: Faults, count: int) -> Iterator[None]:
    """The `count` calls that the block sends all reach the scheduler before its next step. The
    step that holds them back is that of a call for one token, on an idle daemon."""
    with Wire(daemon.address) as wire:
        with faults.step.stalled():
            wire.send(request(1, "generate", prompt=[1], max_tokens=1))
            faults.step.wait_for_stall()
            yield
            wait_until(lambda: state(daemon)["queued"] == count, f"{count} calls to queue")
        assert wire.responses(1)[1][0] is None
