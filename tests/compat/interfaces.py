"""The facts of every public interface: this build's, and the frozen ones."""

import json
import re
import tempfile
from pathlib import Path

import tensord
from tests.compat.calls import call_facts
from tests.compat.documented import documented
from tests.compat.facts import Facts
from tests.compat.flags import flag_facts
from tests.compat.header import header_facts
from tests.compat.protocol import description_facts
from tests.compat.python_client import package_facts
from tests.compat.routes import route_facts
from tests.support.c_programs import output_of, symbols
from tests.support.conversations import make_model
from tests.support.daemon import BUILD, Daemon

FROZEN = Path(__file__).with_name("frozen")


def _c_facts() -> Facts:
    facts = header_facts((BUILD / "include/tensord.h").read_text())
    exported = symbols("--defined-only")
    facts["functions"] = {
        name: fact for name, fact in facts["functions"].items() if name in exported
    }
    headers = output_of("objdump", "--private-headers", BUILD / "libtensord.so")
    return facts | {"soname": re.findall(r"SONAME\s+(\S+)", headers)[0]}


def _daemon_facts() -> Facts:
    with tempfile.TemporaryDirectory() as folder:
        model = make_model(Path(folder, "tiny"))
        flags = ["--model", model, "--dtype", "f32", "--threads", 1, "--http", "tcp:127.0.0.1:0"]
        with Daemon(*flags) as daemon, daemon.client() as client:
            return {
                "describe": description_facts(client.call("describe")),
                "calls": call_facts(daemon),
                "routes": route_facts(daemon),
            }


def present_facts() -> Facts:
    facts = _daemon_facts() | {
        "flags": flag_facts(BUILD / "tensord", BUILD / "tensorctl"),
        "c": _c_facts(),
        "python": package_facts(tensord),
    }
    return documented(facts)


def frozen_facts() -> Facts:
    return {
        path.stem: json.loads(path.read_text("utf-8")) for path in sorted(FROZEN.glob("*.json"))
    }
