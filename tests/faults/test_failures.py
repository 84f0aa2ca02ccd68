"""Each allocation and each call of the back end fails once.

A call then has its right result or a defined error, and works when it is repeated. Leaks fail the
daemon's exit.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.faults import work
from tests.faults.sweep import EXHAUSTIVE, Sweep
from tests.support.daemon import Daemon, has_started
from tests.support.load import state, wait_for_idle

SCRIPTS = list(work.scripts(Path()))
CODES = {"allocation": {"out_of_memory"}, "backend": {"out_of_memory", "device_error"}}


class Closed(Exception):
    """The daemon has ended the connection."""


def play(daemon, script, sweep, codes):
    """Repeats each call until it succeeds. Only a planted failure excuses an error."""
    with contextlib.ExitStack() as stack:
        connection = None
        for id, (call, expected) in enumerate(script):
            while True:
                with sweep.armed():
                    connection = connection or stack.enter_context(call.connect(daemon))
                    outcome = work.attempt(connection, call, id)
                if outcome is None:
                    raise Closed
                error, result = outcome
                if error is None:
                    break
                if error["code"] == "shutting_down":
                    raise Closed
                assert error["code"] in codes, (call.method, error)
                assert sweep.explains_an_error(), (call.method, error)
                if not call.undo_failure(connection):
                    raise Closed
            work.assert_same(result, expected, call.method)


def play_to_the_end(daemon, script, sweep, codes):
    """Returns False if a fault of the device has ended the daemon."""
    while True:
        logged = len(daemon.log)
        try:
            play(daemon, script, sweep, codes)
            return True
        except (Closed, FileNotFoundError, ConnectionRefusedError):
            pass
        if "device_error" in codes:
            assert daemon.wait_for_exit() == 1, daemon.log
            assert "a device failed" in daemon.log
            return False
        assert "out of host memory" in daemon.log[logged:], daemon.log
        wait_for_idle(daemon)
        work.unload_the_rest(daemon)


def count_failures(faults, faulty, script, point):
    sweep = Sweep(faults, getattr(faults, point))
    rounds = sweep.rounds()

    with sweep.blamed():
        for _ in rounds:
            with faulty() as daemon:
                while play_to_the_end(daemon, script, sweep, CODES[point]):
                    if EXHAUSTIVE or next(rounds, "done") == "done":
                        break
    assert sweep.failures > 0
    return sweep.failures


@pytest.mark.parametrize(
    ("point", "name"),
    [("allocation", name) for name in SCRIPTS]
    + [("backend", name) for name in SCRIPTS if name not in ("control", "text", "http")],
)
def test_calls(faults, faulty, recorded, name, point, record_property):
    record_property("failures", count_failures(faults, faulty, recorded[name], point))


@pytest.mark.parametrize("point", CODES)
@pytest.mark.parametrize("name", ["a U-Net", "encoders over HTTP"])
def test_other_models(faults, faulty, models, device, name, point, record_property):
    flags, calls = {
        "a U-Net": ([], work.unet_script(models)),
        "encoders over HTTP": (work.encoder_flags(models), work.encoder_requests()),
    }[name]
    with Daemon(*work.flags(models), *flags, device=device) as daemon:
        script = list(zip(calls, work.record(daemon, calls), strict=True))
    record_property("failures", count_failures(faults, lambda: faulty(*flags), script, point))


@pytest.mark.parametrize(
    ("name", "counter"), [("speculation", "accepted_drafts"), ("preemption", "preemptions")]
)
def test_a_script_reaches_what_it_is_named_for(faults, faulty, models, name, counter):
    script = work.scripts(models)[name]
    with faulty() as daemon, ThreadPoolExecutor(1) as pool:
        with faults.step.stalled():  # so that no sequence ends before the last one arrives
            played = pool.submit(work.record, daemon, script)
            faults.step.wait_for_stall()
            state(daemon)
        played.result()
        assert state(daemon)[counter] > 0


@pytest.mark.parametrize("point", CODES)
def test_start_up(faults, faulty, recorded, point, record_property):
    sweep = Sweep(faults, getattr(faults, point))

    with sweep.blamed():
        for _ in sweep.rounds():
            with contextlib.ExitStack() as stack:
                with sweep.armed():
                    daemon = stack.enter_context(faulty(wait=False))
                    is_ready = has_started(daemon)
                if is_ready:
                    for name in ("text", "score"):
                        calls, results = zip(*recorded[name], strict=True)
                        work.assert_same(work.record(daemon, calls), list(results))
                    continue
                # 78 would tell a supervisor not to try again.
                assert daemon.wait_for_exit() == 1, daemon.log
                assert sweep.explains_an_error()
                assert not daemon.path.exists()
    assert sweep.failures > 0
    record_property("failures", sweep.failures)
