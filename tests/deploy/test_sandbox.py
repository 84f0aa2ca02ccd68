"""The unit's filter of system calls, against those that a working daemon makes."""

import re

import numpy as np

import tests.support.daemon
from tests.support.c_programs import output_of
from tests.support.daemon import ROOT
from tests.support.http import HTTP, Http
from tests.support.installing import unit_settings
from tests.support.system import require


def calls_in(name):
    if not name.startswith("@"):
        return {name}
    listing = output_of("systemd-analyze", "syscall-filter", name)
    members = re.findall(r"^ +([@\w-]+)$", listing, re.MULTILINE)
    return set().union(*map(calls_in, members))


def allowed_by(filters):
    allowed = set()
    for line in filters:
        calls = set().union(*map(calls_in, line.removeprefix("~").split()))
        allowed = allowed - calls if line.startswith("~") else allowed | calls
    return allowed


def test_the_filter_allows_every_call(
    tmp_path, monkeypatch, start_daemon, tiny_checkpoint, real_models
):
    require("strace", "systemd-analyze")
    trace = tmp_path / "trace"
    monkeypatch.setattr(tests.support.daemon, "WRAPPER", ["strace", "-f", "-o", trace])

    daemon = start_daemon(*(f"--model={each}" for each in (tiny_checkpoint, *real_models)), *HTTP)
    with daemon.client() as client, Http(daemon) as http:
        assert http.complete(model="tiny", prompt="The", stream=True).status == 200
        assert http.get("/metrics").status == 200
        client.score("The cat sat on the mat.")
        client.chat("Name a river.", json_schema={"type": "string"}, max_tokens=4)
        client.embed(["The cat sat on the mat. " * 30] * 8)
        client.op("relu", np.ones(1 << 20, np.float32))  # large enough for shared memory
    daemon.stop()

    made = set(re.findall(r"^\d+ +(\w+)\(", trace.read_text(), re.MULTILINE))
    assert {"accept4", "mmap", "recvmsg"} <= made
    unit = unit_settings(ROOT / "deploy/systemd/tensord.service")
    assert made - allowed_by(unit["SystemCallFilter"]) == set()

    families = set(re.findall(r"^\d+ +socket\((AF_\w+)", trace.read_text(), re.MULTILINE))
    assert "AF_NETLINK" in families
    assert families <= set(" ".join(unit["RestrictAddressFamilies"]).split())
