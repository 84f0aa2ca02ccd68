"""Renders a template twice: with jinja_runner, and with jinja2 as transformers sets it up."""

import json
import subprocess
from datetime import datetime

import jinja2
import jinja2.ext
import jinja2.sandbox

from tests.support.daemon import BUILD, PATIENCE, environment

NOW = 1_709_251_200 + 5 * 86_400 + 3_723


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Runner:
    def __init__(self):
        self.process = subprocess.Popen(
            [BUILD / "tests/jinja_runner"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment({}),
        )

    def close(self):
        self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == 0

    def run(self, template, data=None, **more):
        request = {"template": template, "data": data, "now": NOW, **more}
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        reply = json.loads(self.process.stdout.readline())
        if "status" in reply:
            raise Refused(**reply)
        return reply

    def render(self, template, data=None, **more):
        return self.run(template, data, **more)["text"]

    def mark(self, template, data=None, spans="from_data", **more):
        """The output, with each span between « and »."""
        reply = self.run(template, data, **more)
        text = reply["text"].encode()
        for start, end in reversed(reply[spans]):
            text = b"%s%s%s%s%s" % (
                text[:start],
                "«".encode(),
                text[start:end],
                "»".encode(),
                text[end:],
            )
        return text.decode()


class Generation(jinja2.ext.Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("run_body"), [], [], body)

    def run_body(self, caller):
        return caller()


def _raise(message):
    raise jinja2.TemplateError(message)


def _to_json(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    style = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(value, ensure_ascii=ensure_ascii, **style)


JINJA2 = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
)
JINJA2.filters["tojson"] = _to_json
JINJA2.globals["raise_exception"] = _raise
JINJA2.globals["strftime_now"] = lambda format: datetime.fromtimestamp(NOW).strftime(format)


def expected(template, data=None):
    return JINJA2.from_string(template).render(data or {})
