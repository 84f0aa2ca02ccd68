"""Real HAProxy with our configuration, changed only to fit a test's files and ports."""

import csv
import os
import re
import shutil
import socket
import ssl
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from http.client import HTTPSConnection
from pathlib import Path

import pytest

from tests.support.certificates import make_certificate
from tests.support.daemon import PATIENCE, ROOT, Daemon, wait_until
from tests.support.http import Http

CONFIGURATION = ROOT / "deploy/haproxy/haproxy.cfg"
TOKEN = "the fleet's token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


class HAProxy(ExitStack):
    """The daemons are its servers gpu1 and gpu2. Each must listen on TCP, and for HTTP."""

    def __init__(self, daemons: Sequence[Daemon]) -> None:
        super().__init__()
        program = shutil.which("haproxy", path=os.environ["PATH"] + ":/usr/sbin")
        if program is None:
            pytest.skip("haproxy is not installed")
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="tensord-test-")))
        self.certificate, pem = make_certificate(folder / "proxy")
        self._admin = folder / "admin.sock"
        rpc, http = (self.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2))
        self.address = f"tls:127.0.0.1:{rpc.getsockname()[1]}"
        self.http_port: int = http.getsockname()[1]

        changes = {
            "    user haproxy\n    group haproxy\n": "",
            # Or HAProxy would open a socket to the system's name server. It has no name to ask.
            "\ndefaults\n": "\nresolvers default\n nameserver unused 127.0.0.1:53\ndefaults\n",
            "/run/haproxy/admin.sock": str(self._admin),
            "/etc/haproxy/tensord.pem": str(pem),
            "bind :7443": f"bind fd@{rpc.fileno()}",
            "bind :8443": f"bind fd@{http.fileno()}",
        }
        for number, daemon in enumerate(daemons, 1):
            changes[f"192.0.2.{number}:7070"] = daemon.addresses[-1].removeprefix("tcp:")
            changes[f"192.0.2.{number}:8080"] = daemon.http_addresses[0].removeprefix("tcp:")
        path = folder / "haproxy.cfg"
        path.write_text(_changed(CONFIGURATION.read_text(), changes))

        # With -dW, a warning about the configuration is an error.
        self._process = subprocess.Popen(
            [program, "-db", "-dW", "-f", path], pass_fds=[rpc.fileno(), http.fileno()]
        )
        self.callback(self._process.wait)
        self.callback(self._process.kill)

    def __enter__(self) -> "HAProxy":
        try:
            wait_until(self._has_checked_all, "HAProxy's first checks")
        except BaseException:
            self.close()
            raise
        return self

    def _has_checked_all(self) -> bool:
        assert self._process.poll() is None, "HAProxy has exited"
        with suppress(OSError):
            return all(self.state(f"http/gpu{n}")["check_status"] == "L7OK" for n in (1, 2))
        return False

    def https(self) -> Http:
        client = Http(address=f"tcp:127.0.0.1:{self.http_port}")
        context = ssl.create_default_context(cafile=self.certificate)
        client.connection = HTTPSConnection(*client.place, timeout=PATIENCE, context=context)
        return client

    def command(self, line: str) -> str:
        with socket.socket(socket.AF_UNIX) as admin:
            admin.connect(str(self._admin))
            admin.sendall(f"{line}\n".encode())
            with admin.makefile() as reply:
                return reply.read().strip()

    def state(self, server: str) -> dict[str, str]:
        """The row of `show stat` for a name such as "rpc/gpu1"."""
        rows = csv.DictReader(self.command("show stat").removeprefix("# ").splitlines())
        return next(row for row in rows if f"{row['pxname']}/{row['svname']}" == server)

    def wait_for(self, server: str, status: str) -> None:
        wait_until(lambda: self.state(server)["status"] == status, f"{server} to be {status}")


def _changed(text: str, changes: dict[str, str]) -> str:
    for old, new in changes.items():
        assert old in text, f"the configuration has no '{old}'"
        text = text.replace(old, new)
    places = re.findall(r"^ +(?:bind|server \w+) (\S+)", text, re.MULTILINE)
    assert all(place.startswith(("fd@", "127.0.0.1:")) for place in places), places
    return text
