"""Everything that can end a call, in every state of one.

Each event returns the outcomes that it allows: error codes, or None for the right result. The
daemon must then exit with nothing leaked, and have answered no call twice. The quick form takes
a third of the pairs.
"""

from pathlib import Path

import pytest

from tests.faults import web, work
from tests.faults.callers import CANCEL, UNANSWERED
from tests.faults.scene import Scene, TooLate
from tests.faults.states import ADD, states
from tests.faults.sweep import EXHAUSTIVE
from tests.support.daemon import Daemon, wait_until
from tests.support.http import Http, read_to_end
from tests.support.load import wait_for_idle, wait_for_state
from tests.support.process import needs_own_process

pytestmark = needs_own_process

FLAGS = ["--max-batch", 1, "--starve-timeout-ms", 600_000, "--drain-timeout-ms", 600_000]
REFUSED = {"shutting_down", UNANSWERED}


def hang_up(scene, state):
    scene.caller.socket.close()
    return {UNANSWERED}


def cancel(scene, state):
    scene.caller.cancel()
    return stopped(state, "cancelled")


def timeout(scene, state):
    scene.outlast_the_timeout()
    return stopped(state, "deadline_exceeded")


def unload(scene, state):
    scene.start_another(work.call("unload", name="small"))
    wait_until(lambda: "small" not in [model["name"] for model in scene.gauges()["models"]])
    return {None if state.is_accepted else "not_found"}


def replace(scene, state):
    small = scene.gauges()["models"][0]["source"]
    scene.start_another(work.call("load", source=small, replace=True))
    return {None}


def sigterm(scene, state):
    scene.daemon.process.terminate()
    scene.daemon.wait_for_log("stopping on")
    return {None} if state.is_accepted else REFUSED


def two_sigterms(scene, state):
    if sigterm(scene, state) == REFUSED:  # with nothing to wait for, it may be gone
        return REFUSED
    scene.daemon.process.terminate()
    scene.daemon.wait_for_log("stopping now")
    return stopped(state, "shutting_down") | ({UNANSWERED} if state.is_behind else set())


def device_fault(scene, state):
    scene.faults.make_sticky()
    scene.faults.op.fail(0 if scene.faults.op.is_stalled else 1)
    culprit = scene.start_another(ADD)
    if scene.faults.op.is_stalled or scene.faults.off_loop.is_stalled:  # and so is the fault
        return {None, "device_error"} | (set() if state.is_accepted else REFUSED)
    assert culprit.response()[0] == "device_error"
    if not state.is_accepted:
        return REFUSED
    return stopped(state, "device_error") | ({UNANSWERED} if state.is_behind else set())


def stopped(state, code):
    if not state.is_accepted:  # the call then races its end
        return {None, code}
    return {code if state.can_stop else None}


EVENTS = [hang_up, cancel, timeout, unload, replace, sigterm, two_sigterms, device_fault]
EXIT_CODES = {sigterm: 0, two_sigterms: 0, device_fault: 1}
CASES = [
    pytest.param(name, event, id=f"{event.__name__}-{name}")
    for row, name in enumerate(states(Path()))
    for column, event in enumerate(EVENTS)
    if EXHAUSTIVE or (row + column) % 3 == 0
    if event is not cancel or not name.startswith(("HTTP", "arriving"))  # neither can send one
    if (event, name) != (unload, "a replace")  # which is refused, and so ends nothing
]


@pytest.fixture(scope="module")
def results(models, device):
    """What each state's call gives when nothing disturbs it."""
    found = {}
    with Daemon(*work.flags(models), device=device) as daemon:
        for name, state in states(models).items():
            found[name] = work.record(daemon, [*state.before, state.call])[-1]
            work.unload_the_rest(daemon)
    return found


def play(scene, state, event, expected):
    with state.hold(scene):
        allowed = event(scene, state)
        scene.settle()

    code, result = scene.caller.response()
    assert code in allowed
    if code is None:
        work.assert_same(result, expected)
    if scene.caller.streamed:
        assert scene.caller.streamed == expected["tokens"][: len(scene.caller.streamed)]
    if event is cancel:
        assert scene.caller.response(CANCEL) == (None, code == "cancelled")

    ended_too = {two_sigterms: {"shutting_down"}, device_fault: {"device_error", *REFUSED}}
    for other in scene.others:
        assert other.response()[0] in {None, *ended_too.get(event, ())}

    if event in EXIT_CODES:
        scene.caller.assert_nothing_is_answered_twice()
        assert scene.daemon.wait_for_exit() == EXIT_CODES[event], scene.daemon.log
    else:
        assert scene.start_another(ADD).response()[0] is None
        wait_for_idle(scene.daemon)
        wait_for_state(scene.daemon, receive_memory=0)
        scene.daemon.process.terminate()
    for each in (scene.caller, *scene.others):
        each.assert_nothing_is_answered_twice()
    assert scene.daemon.wait_for_exit() == EXIT_CODES.get(event, 0), scene.daemon.log


@pytest.mark.parametrize(("name", "event"), CASES)
def test_a_call_ends_once(faults, faulty, models, results, name, event):
    state = states(models)[name]
    timeout_ms = 50 if event is timeout else 0

    while True:
        with faulty(*FLAGS, *state.flags) as daemon:
            try:
                with Scene(daemon, faults, state, timeout_ms) as scene:
                    return play(scene, state, event, results[name])
            except TooLate:
                timeout_ms *= 4


@pytest.mark.parametrize("version", [b"1.0", b"1.1"])
@pytest.mark.parametrize("hangs_up", [False, True], ids=["finished", "abandoned"])
def test_a_stream_frees_its_connection_beside_an_older_one(faults, faulty, version, hangs_up):
    stream = web.complete(prompt=[1], stream=True)
    message = web.post(stream.method, stream.args)
    message = message.replace(b"1.1\r\n", version + b"\r\nConnection: close\r\n", 1)

    # A GPU starts the second step before the first one's token is sent.
    with faulty("--stall-timeout-ms", 600_000) as daemon, Http(daemon) as older:
        assert older.get("/health").status == 200
        with older.socket() as connection, faults.step.stalled(3):
            connection.sendall(message)
            faults.step.wait_for_stall()
            assert connection.recv(1 << 16).startswith(b"HTTP/1.1 200")
            if hangs_up:
                connection.close()
            else:
                faults.step.release()
                assert b"[DONE]" in read_to_end(connection)
            wait_for_state(daemon, connections=2)
