"""Keeps a daemon busy, and watches what it does, without depending on how fast its device is."""

import random
import time
from typing import Any

from tests.support.daemon import Daemon, wait_until
from tests.support.process import is_asleep
from tests.support.wire import Wire, request

# A window for every token: many seconds of work for the fastest device, in a 1 MB message. The
# ids are random, or the prefix cache would have nearly all of each window.
ENDLESS = {"prompt": random.Random(0).choices(range(128), k=1_000_000), "stride": 1}

# Flags for a daemon on which hold_the_slot makes every other call queue.
ONE_SLOT = ["--max-batch", 1, "--step-tokens", 4, "--starve-timeout-ms", 600_000]


def state(daemon: Daemon) -> dict[str, Any]:
    """The daemon's counters and its first device's. The connection that asks is counted too."""
    with daemon.client() as client:
        info = client.info()
    return info.stats | info.devices[0]


def wait_for_state(daemon: Daemon, **expected: int) -> None:
    wait_until(lambda: expected.items() <= state(daemon).items(), str(expected))


def wait_for_idle(daemon: Daemon) -> None:
    wait_for_state(daemon, open_calls=0, call_memory=0, running=0, queued=0, kv_memory_used=0)


def start_endless(daemon: Daemon, id: int = 1, **args: Any) -> Wire:
    """Returns a connection whose call `id` is running. No other may be."""
    wire = Wire(daemon.address)
    wire.send(request(id, "score", **ENDLESS, **args))
    wait_for_state(daemon, running=1)
    return wire


def fill_backlog(wire: Wire, count: int = 500) -> None:
    """Asks for some megabytes of replies, with ids from 1,000 on, and reads none of them."""
    wire.send(*(request(1000 + i, "describe") for i in range(count)))


def settled_state(daemon: Daemon) -> dict[str, Any]:
    """The state once the device has stopped taking steps, because a client does not read."""

    def settled() -> Any:
        before = state(daemon)
        for _ in range(4):  # a sleeping daemon may still be waiting for its GPU
            time.sleep(0.05)
            if not is_asleep(daemon):
                return None
        after = state(daemon)
        return after["steps"] == before["steps"] and after["send_memory"] > 0 and after

    return wait_until(settled, "the work to pause")


def hold_the_slot(daemon: Daemon) -> Wire:
    """Returns a connection that is paused, and whose call 1 holds KV memory."""
    for _ in range(10):
        wire = start_endless(daemon)
        fill_backlog(wire)
        if settled_state(daemon)["running"] == 1:
            return wire
        wire.socket.close()  # it paused between two windows, where it holds nothing
        wait_for_idle(daemon)
    raise AssertionError("a paused call does not keep its memory")
