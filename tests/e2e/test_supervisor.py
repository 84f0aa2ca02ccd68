"""The daemon's side of systemd: passed sockets, readiness, the watchdog and the journal."""

import contextlib
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from tests.support.daemon import PATIENCE, WRAPPER, failed_start, wait_until
from tests.support.http import HTTP, Http, read_to_end, stalled_seconds
from tests.support.wire import Wire, request

pytestmark = pytest.mark.skipif(bool(WRAPPER), reason="the process is the wrapper's")

WATCHDOG_S = 0.4

# Does what systemd does: moves the descriptor that is named first to 3, and becomes the daemon.
PASS_SOCKET = """import os, sys
os.dup2(int(sys.argv[1]), 3)
os.environ.update(LISTEN_FDS="1", LISTEN_PID=str(os.getpid()))
os.execv(sys.argv[2], sys.argv[2:])
"""


def passing(listener):
    """Daemon's options for a socket that stays ours."""
    launcher = [sys.executable, "-c", PASS_SOCKET, str(listener.fileno())]
    return {"launcher": launcher, "pass_fds": [listener.fileno()], "listen": False}


class Supervisor:
    """Reads all the time, as systemd does: a sender waits while the socket's queue is full."""

    def __init__(self, path):
        self.path = path
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(path.replace("@", "\0"))
        self.messages = []
        self.arrived = threading.Condition()
        self.is_open = True
        self.reader = threading.Thread(target=self.read)

    def __enter__(self):
        self.reader.start()
        return self

    def __exit__(self, *_):
        self.is_open = False
        self.socket.shutdown(socket.SHUT_RD)
        self.reader.join()
        self.socket.close()

    def read(self):
        while self.is_open:
            select.select([self.socket], [], [])
            self.collect()

    def collect(self):
        with self.arrived, contextlib.suppress(BlockingIOError):
            while message := self.socket.recv(4096, socket.MSG_DONTWAIT):
                self.messages.append(message.decode().splitlines())
                self.arrived.notify()

    def receive_lines(self, timeout=PATIENCE):
        """The next message, or None."""
        with self.arrived:
            self.collect()
            self.arrived.wait_for(lambda: self.messages, timeout)
            return self.messages.pop(0) if self.messages else None

    def receive(self, timeout=PATIENCE):
        """The next message's first line, or None."""
        lines = self.receive_lines(timeout)
        return lines and lines[0]

    def discard(self):
        while self.receive(0):
            pass

    def skip_feeds(self):
        while (message := self.receive()) == "WATCHDOG=1":
            pass
        return message


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(prefix="tensord-test-") as path:
        yield Path(path)


@pytest.fixture
def supervisor(folder):
    with Supervisor(str(folder / "notify")) as listening:
        yield listening


@pytest.mark.skipif(not shutil.which("systemd-socket-activate"), reason="systemd is not installed")
def test_it_runs_under_socket_activation(start_daemon, tiny_checkpoint, folder, supervisor):
    rpc, http = folder / "rpc", folder / "http"
    launcher = ["systemd-socket-activate", "-l", rpc, "-l", http, "--fdname=rpc:http"]
    for setting in [f"NOTIFY_SOCKET={supervisor.path}", "WATCHDOG_USEC=400000", *os.environ]:
        launcher += [] if setting.startswith("TENSORD_") else ["-E", setting]
    daemon = start_daemon("--model", tiny_checkpoint, launcher=launcher, listen=False, wait=False)
    daemon.wait_for_log(f"Listening on {http}")

    with Wire(f"unix:{rpc}") as wire:
        wire.send(request(1, "generate", max_tokens=2))
        assert wire.responses(1)[1][0] is None
    assert [supervisor.receive() for _ in range(3)] == ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]
    assert (daemon.addresses, daemon.http_addresses) == ([f"unix:{rpc}"], [f"unix:{http}"])

    probe = socket.socket(socket.AF_UNIX)
    probe.connect(str(http))
    probe.sendall(b"GET /health HTTP/1.0\r\n\r\n")
    assert read_to_end(probe).endswith(b'{"status":"ok"}\n')

    daemon.process.send_signal(signal.SIGTERM)
    assert supervisor.skip_feeds() == "STOPPING=1"
    assert daemon.wait_for_exit() == 0
    assert rpc.exists(), "the socket's file is the supervisor's"


@pytest.mark.parametrize(
    ("point", "call"),
    [
        ("step", request(1, "generate", prompt=[1], max_tokens=2)),
        ("op", request(1, "op", op="add", inputs=[1.0, 2.0])),
    ],
    ids=["step", "op"],
)
def test_the_watchdog_stops_with_a_worker(
    start_daemon, tiny_checkpoint, supervisor, point, call, faults
):
    faults.env |= {"NOTIFY_SOCKET": supervisor.path, "WATCHDOG_USEC": f"{WATCHDOG_S * 1e6:.0f}"}
    daemon = start_daemon("--model", tiny_checkpoint, *HTTP, **faults.options)
    assert [supervisor.receive() for _ in range(2)] == ["READY=1", "WATCHDOG=1"]

    with Wire(daemon.address) as wire:
        with getattr(faults, point).stalled():
            wire.send(call)
            getattr(faults, point).wait_for_stall()
            wait_until(lambda: stalled_seconds(daemon) > WATCHDOG_S / 4)
            supervisor.discard()
            since = stalled_seconds(daemon)
            wait_until(lambda: stalled_seconds(daemon) > since + WATCHDOG_S)
            wire.assert_usable()  # so a feed from the loop alone would have come
            assert supervisor.receive(0) is None
            assert "the watchdog is not fed" in daemon.log
        assert supervisor.receive() == "WATCHDOG=1"
        assert wire.responses(1)[1][0] is None
    daemon.process.terminate()
    assert supervisor.skip_feeds() == "STOPPING=1"
    assert daemon.wait_for_exit() == 0


def test_it_is_not_ready_until_its_models_are(start_daemon, tiny_checkpoint, faults):
    with Supervisor(f"@tensord-test-{os.getpid()}") as supervisor:
        faults.env |= {"NOTIFY_SOCKET": supervisor.path}
        with faults.load.stalled():
            start_daemon("--model", tiny_checkpoint, wait=False, **faults.options)
            faults.load.wait_for_stall()
            assert supervisor.receive(0) is None
        assert supervisor.receive() == "READY=1"


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "kill"])
def test_a_restart_refuses_no_connection(start_daemon, tiny_checkpoint, end):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = passing(listener) | {"env": {"LISTEN_FDNAMES": "http"}}
        first = start_daemon("--model", tiny_checkpoint, **options)
        assert first.addresses == [first.address], "with no RPC socket passed, it has its own"
        first.process.send_signal(end)
        first.wait_for_exit()

        with Http(first) as web:
            web.send("POST", "/v1/completions", {"max_tokens": 2})
            start_daemon("--model", tiny_checkpoint, **options)
            assert web.receive().status == 200


def test_an_address_that_was_passed_is_not_bound_again(start_daemon):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"tcp:127.0.0.1:{listener.getsockname()[1]}"
        assert start_daemon("--listen", address, **passing(listener)).addresses == [address]


def test_the_names_of_passed_sockets_do_not_leak(start_daemon, faults):
    faults.env |= {"LISTEN_FDNAMES": "rpc"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        daemon = start_daemon(**passing(listener), **faults.options)
        daemon.process.terminate()
        assert daemon.wait_for_exit() == 0


def test_a_passed_socket_must_listen():
    with socket.socket() as unbound:
        assert "Accept=no" in failed_start(**passing(unbound))


def test_passed_sockets_and_their_names_must_be_as_many():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        log = failed_start(**passing(listener), env={"LISTEN_FDNAMES": "rpc:http"})
    assert "LISTEN_FDNAMES" in log


def test_it_serves_though_its_supervisor_is_gone(start_daemon, folder):
    daemon = start_daemon(env={"NOTIFY_SOCKET": str(folder / "nobody")})
    daemon.wait_for_log("cannot reach NOTIFY_SOCKET: No such file")
    with Wire(daemon.address) as wire:
        wire.assert_usable()


def test_lines_for_the_journal_carry_their_priority(start_daemon):
    # The journal is known by the device and inode of stderr.
    launcher = ["sh", "-c", 'JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/2) exec "$@"', "sh"]
    daemon = start_daemon(launcher=launcher, wait=False)
    daemon.wait_for_log("<6>ready")

    with Wire(daemon.address) as wire:
        wire.send(b"\xc1")
        wait_until(lambda: "<4>refused" in daemon.log)
    assert failed_start("--threads", "many", launcher=launcher).startswith("<3>--threads")


def test_it_says_when_a_reload_begins_and_ends(start_daemon, supervisor, folder):
    (tokens := folder / "tokens").write_text("secret")
    daemon = start_daemon("--token-file", tokens, env={"NOTIFY_SOCKET": supervisor.path})
    assert supervisor.receive() == "READY=1"
    for text, fails in (("", True), ("other", False)):
        tokens.write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        assert supervisor.receive() == "RELOADING=1"
        ready, *rest = supervisor.receive_lines()
        assert (ready, "the old tokens stay" in "".join(rest)) == ("READY=1", fails)
