"""A device that faults fails every open call and ends the daemon, and the next daemon serves.

On a GPU the fault is a real illegal access.
"""

import contextlib

import pytest

from tests.faults import work
from tests.faults.states import ADD, GENERATE
from tests.support.load import start_endless, wait_for_state
from tests.support.tensor_wire import TensorWire


@pytest.mark.parametrize("bystanders", [0, 1], ids=["idle", "busy"])
@pytest.mark.parametrize("point", ["op", "step", "load"])
def test_a_fault(faults, faulty, start_daemon, models, recorded, device, point, bystanders):
    call = {"op": ADD, "step": GENERATE, "load": recorded["load"][0][0]}[point]
    place = getattr(faults, point)
    faults.make_sticky()

    with faulty() as daemon, contextlib.ExitStack() as stack:
        wires = [stack.enter_context(start_endless(daemon)) for _ in range(bystanders)]
        wires.append(stack.enter_context(TensorWire(daemon.address)))
        with place.stalled():
            call.send(wires[-1], 1)
            wait_for_state(daemon, open_calls=len(wires))
            place.wait_for_stall()
            place.fail(0)

        cause = "a planted fault" if device == "cpu" else "illegal memory access"
        for wire in wires:
            assert cause in wire.error(1, "device_error")
        assert daemon.wait_for_exit() == 1, daemon.log
        assert "a device failed" in daemon.log

        successor = start_daemon(*work.flags(models), "--listen", daemon.address)
        for name in ("generate", "op"):
            calls, results = zip(*recorded[name], strict=True)
            work.assert_same(work.record(successor, calls), list(results))
