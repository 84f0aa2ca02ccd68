"""What a shell, a terminal or a cleaning job does to a daemon does not stop it from serving."""

import contextlib
import fcntl
import os
import re
import signal
import socket
import stat
import time

import pytest

from tests.support.daemon import PATIENCE, wait_until
from tests.support.http import HTTP, Http, read_to_end
from tests.support.load import ONE_SLOT, hold_the_slot, start_endless, wait_for_state
from tests.support.process import needs_own_process, suspended
from tests.support.wire import Wire, request

pytestmark = needs_own_process


def redirected(redirection):
    return ["bash", "-c", f'exec "$@" {redirection}', "bash"]


def wait_for_pong(daemon):
    """For a daemon whose log cannot say that it is ready."""

    def connect():
        assert daemon.process.poll() is None, f"tensord exited with {daemon.process.returncode}"
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            return Wire(daemon.address)

    with wait_until(connect) as wire:
        wire.assert_usable()


# ---- The log ----

REFUSALS = 6000  # their lines overflow the socket, and the daemon's queue too


@pytest.fixture
def unread_log(start_daemon):
    """A daemon that has logged REFUSALS lines to a socket that nobody reads, and its other end."""
    reading, writing = socket.socketpair()
    writing.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    reading.settimeout(PATIENCE)
    with reading, writing:
        launcher = redirected(f"2>&{writing.fileno()}")
        daemon = start_daemon(
            launcher=launcher, pass_fds=[writing.fileno()], wait=False, device="cpu"
        )
        wait_for_pong(daemon)
        for _ in range(REFUSALS):
            with Wire(daemon.address) as wire:
                wire.send(b"\xc1")
                wire.error(None, "invalid_argument")
        assert not fcntl.fcntl(writing, fcntl.F_GETFL) & os.O_NONBLOCK, "others may share it"
        yield daemon, reading


def test_a_log_that_is_not_read_holds_up_nobody_and_its_losses_are_counted(unread_log):
    refused = 0
    with unread_log[1].makefile() as log:
        while not (dropped := re.match(r"tensord: ([\d,]+) lines were dropped", line := next(log))):
            refused += line.startswith("tensord: refused")
    assert refused + int(dropped[1].replace(",", "")) == REFUSALS


def test_a_log_that_is_not_read_does_not_keep_it_from_stopping(unread_log):
    unread_log[0].stop()


def test_the_last_line_reaches_a_pipe(start_daemon, tmp_path):
    reading, writing = os.pipe()
    options = {"launcher": redirected(f"2>&{writing}"), "pass_fds": [writing], "wait": False}
    daemon = start_daemon("--model", tmp_path / "absent", **options)
    os.close(writing)
    with open(reading) as log:
        assert "absent" in log.readlines()[-1]
    assert daemon.wait_for_exit() == 78


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_it_runs_with_closed_standard_descriptors(start_daemon, closed):
    daemon = start_daemon(launcher=redirected(closed), wait=False, device="cpu")
    wait_for_pong(daemon)
    daemon.stop()


# ---- Signals ----


def test_sighup_closes_no_connection(start_daemon):
    daemon = start_daemon(device="cpu")
    with Wire(daemon.address) as wire:
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_log("reload: finished")
        wire.assert_usable()
    wait_for_pong(daemon)


TIMEOUT_MS = 700
MOST_CHARGED = 0.201  # seconds of a suspension, by a clock of whole milliseconds

# Each of these starts a wait, yields the time just before it did, and then sees it time out.


def half_a_message(start):
    daemon = start("--stall-timeout-ms", TIMEOUT_MS)
    with Wire(daemon.address) as wire:
        began = time.monotonic()
        wire.send(request(1, "ping") + request(2, "ping")[:-1])
        wire.responses(1)
        yield daemon, began
        assert "stall_timeout_ms" in wire.refusal(2, "deadline_exceeded")


def half_a_request(start):
    daemon = start("--stall-timeout-ms", TIMEOUT_MS, *HTTP)
    began = time.monotonic()
    with suspended(daemon):
        connection = Http(daemon).socket()
        connection.sendall(
            b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n"
        )
    connection.recv(1)
    yield daemon, began
    read_to_end(connection)


def a_calls_timeout(start):
    daemon = start(*ONE_SLOT)
    with hold_the_slot(daemon), Wire(daemon.address) as wire:
        began = time.monotonic()
        wire.send(request(1, "generate", timeout_ms=TIMEOUT_MS), request(2, "ping"))
        wire.responses(1)
        yield daemon, began
        wire.error(1, "deadline_exceeded")


def the_wait_for_memory(start):
    daemon = start(*ONE_SLOT, "--kv-wait-ms", TIMEOUT_MS)
    with hold_the_slot(daemon), Wire(daemon.address) as wire, daemon.client() as client:
        began = time.monotonic()
        wire.send(request(1, "generate"), request(2, "ping"))
        wire.responses(1)
        client.tokenize("so that the device has had time to see the call")
        yield daemon, began
        wire.error(1, "busy")


def the_drain(start):
    daemon = start("--drain-timeout-ms", TIMEOUT_MS)
    with start_endless(daemon) as wire:
        began = time.monotonic()
        daemon.process.terminate()
        daemon.wait_for_log("stopping")
        yield daemon, began
        wire.error(1, "shutting_down")
    assert daemon.wait_for_exit() == 0


@pytest.mark.parametrize(
    "wait", [half_a_message, half_a_request, a_calls_timeout, the_wait_for_memory, the_drain]
)
def test_a_suspension_is_not_charged_to_clients(start_daemon, tiny_checkpoint, wait):
    """It bounds the time from below only, so a busy machine cannot fail it."""
    steps = wait(lambda *args: start_daemon("--model", tiny_checkpoint, *args))
    daemon, began = next(steps)

    with suspended(daemon):
        left = TIMEOUT_MS / 1000 - (time.monotonic() - began) - MOST_CHARGED
        time.sleep(TIMEOUT_MS / 1000)
        resumed = time.monotonic()

    assert next(steps, None) is None
    assert time.monotonic() - resumed >= left


# ---- The socket's file ----


def test_a_deleted_socket_file_is_made_again(start_daemon):
    daemon = start_daemon(device="cpu")
    with Wire(daemon.address) as older:
        daemon.path.unlink()
        daemon.wait_for_log("has been made again")
        older.assert_usable()
        wait_for_state(daemon, connections=2)
    daemon.stop()
    assert not daemon.path.exists()


def test_a_socket_whose_folder_is_deleted_returns_with_it_and_keeps_its_mode(start_daemon):
    path = start_daemon(device="cpu").path.with_name("folder") / "socket"
    path.parent.mkdir()
    own = start_daemon("--listen", f"unix:{path}", device="cpu")
    path.chmod(0o600)
    own.path.unlink()  # once this one is back, the daemon has looked at both
    own.wait_for_log("has been made again")

    path.parent.rename(path.parent.with_name("moved"))
    own.wait_for_log("no client can connect there: its folder does not exist")
    path.parent.mkdir()
    own.wait_for_log(f"{path} was deleted, and has been made again")
    with Wire(f"unix:{path}") as wire:
        wire.assert_usable()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
