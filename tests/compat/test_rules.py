"""The comparison lets an interface grow, and notices a removal or a change of meaning.

Each case edits the text of a small interface, and says what the complaint must name.
"""

import functools
import json
import operator
import types

import pytest

from tests.compat import __main__ as freeze
from tests.compat.documented import documented, members_in, names_in
from tests.compat.facts import NEAR, breaks, extended, to_text
from tests.compat.flags import flag_facts
from tests.compat.header import header_facts
from tests.compat.interfaces import frozen_facts
from tests.compat.protocol import description_facts
from tests.compat.python_client import package_facts

PASSES = None


def check(facts_of, text, old, new, named):
    assert text.count(old) == 1
    found = "\n".join(breaks(facts_of(text), facts_of(text.replace(old, new))))
    assert found == "" if named is PASSES else named in found


DESCRIPTION = """{
"methods": [{"name": "run", "help": "runs", "params": [
    {"name": "n", "type": "int", "required": false, "default": 8, "min": 0, "max": 64},
    {"name": "cut", "type": "string", "required": true, "choices": ["none", "left"]}]}],
"ops": [{"name": "max", "outputs": ["y"], "attrs": [],
    "inputs": [{"name": "x", "required": true, "repeats": false}]}]}"""
PARAMETER = '"params": [{{"name": "k", "type": "int", "required": {}}},'
INPUT = '{"name": "w", "required": false, "repeats": false}'


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"runs"', '"goes"', PASSES),
        ('"params": [', PARAMETER.format("false"), PASSES),
        ('"max": 64', '"max": 65', PASSES),
        ('"min": 0, ', "", PASSES),
        ('"left"]', '"left", "right"]', PASSES),
        ('true, "choices"', 'false, "choices"', PASSES),
        ('"repeats": false}', f'"repeats": false}}, {INPUT}', PASSES),
        ('"run"', '"go"', "methods > run: is gone"),
        ('"params": [', PARAMETER.format("true"), "run > must have"),
        ('"default": 8', '"default": 9', "n > default: was 8, is 9"),
        ('"int"', '"real"', "n > type"),
        ('"max": 64', '"max": 63', "n > at most"),
        ('"min": 0', '"above": 0', "n > at least"),
        ('"choices"', '"max_items": 4, "choices"', "cut > at most"),
        (', "left"', "", "cut > may be"),
        ('"inputs": [', f'"inputs": [{INPUT}, ', "max > in order"),
        ('["y"]', '["y", "index"]', "max > outputs"),
    ],
)
def test_describe(old, new, named):
    check(lambda text: description_facts(json.loads(text)), DESCRIPTION, old, new, named)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"text"', '"more": 1, "text"', PASSES),
        ("-1.5", "-1.50001", PASSES),
        ("-1.5", "-1.501", "logprobs > 1"),
        ("-1.5", "NaN", "logprobs > 1"),
        ("-1.5", "-1.5, -2.0", "logprobs"),
        ("null", "0.0", "logprobs > 0"),
        ("7", "7.0", "count"),
        ('"text"', '"words"', "text: is gone"),
    ],
)
def test_a_reply(old, new, named):
    reply = '{"text": "a", "count": 7, "logprobs": [null, -1.5]}'
    check(lambda text: {NEAR: json.loads(text)}, reply, old, new, named)


HELP = """Usage: program

Options:
  -n, --count N  How many (default: 8)
      --cut none|left  (default none)
      --pool SIZE  (default 4KiB)
      --in-flight N  How many at once (default: 64)
      --quiet"""


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("--quiet", "-q, --quiet\n  --loud", PASSES),
        ("left", "left|right", PASSES),
        ("4KiB", "8KiB", PASSES),
        (": 64", ": 32", PASSES),
        ("--pool", "--heap", "--pool: is gone"),
        ("--quiet", "--silent", "--quiet: is gone"),
        ("--quiet", "--quiet LEVEL", "--quiet > takes a value"),
        ("-n,", "-c,", "--count > letter"),
        (": 8", ": 9", "--count > default"),
        ("default none", "default left", "--cut > default"),
        ("|left", "", "--cut > may be"),
    ],
)
def test_flags(tmp_path, old, new, named):
    def facts_of(text):
        program = tmp_path / "program"
        program.write_text(f"#!/bin/sh\necho '{text}'\n")
        program.chmod(0o755)
        return flag_facts(program)

    check(facts_of, HELP, old, new, named)


HEADER = """#define TENSORD_H
#define TENSORD_API
#define TENSORD_RANK 8
#define TENSORD_RUN_DEFAULTS {sizeof(tensord_run_options), 128, 100}
typedef enum { TENSORD_OK, TENSORD_BUSY } tensord_status;
typedef struct { size_t size; int64_t count; int64_t spin_us; } tensord_run_options;
typedef struct { int64_t shape[TENSORD_RANK]; } tensord_tensor;
TENSORD_API tensord_status tensord_run(const tensord_tensor *x, int32_t times);
"""


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("times);", "repeats); void tensord_stop(void);", PASSES),
        ("spin_us;", "spin_us; bool fast;", PASSES),
        ("100}", "100, false}", PASSES),
        ("100", "50", PASSES),
        ("TENSORD_BUSY", "TENSORD_BUSY, TENSORD_LATE", PASSES),
        ("tensord_run(", "tensord_go(", "tensord_run: is gone"),
        ("int32_t", "int64_t", "functions > tensord_run"),
        ("const ", "", "functions > tensord_run"),
        ("size;", "size; bool fast;", "tensord_run_options > in order"),
        ("RANK];", "RANK]; int rank;", "tensord_tensor > fields"),
        ("RANK 8", "RANK 9", "tensord_tensor > fields"),
        ("128", "64", "TENSORD_RUN_DEFAULTS"),
        ("TENSORD_OK,", "TENSORD_OK, TENSORD_LATE,", "TENSORD_BUSY: was 1, is 2"),
    ],
)
def test_the_header(old, new, named):
    check(header_facts, HEADER, old, new, named)


PACKAGE = """__all__ = ["Client", "Error"]
class Error(OSError):
    def __init__(self, code):
        self.code = self._hidden = code
class Client:
    def __enter__(self): ...
    def dial(self, retries=5): ...
    def run(self, x, times=1, *, fast=False): ...
"""


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("_hidden", "_private", PASSES),
        ("retries=5", "retries=3", PASSES),
        ("*, fast=False", "fast=False, more=0", PASSES),
        ("x, ", "x=None, ", PASSES),
        ("(OSError)", "(ConnectionError)", PASSES),
        (', "Error"', "", "Error: is gone"),
        ("(OSError)", "(Exception)", "Error > caught as"),
        ("self.code", "self.name", "Error > code: is gone"),
        ("__enter__", "__aenter__", "__enter__: is gone"),
        ("def run", "async def run", "run > is"),
        ("x, ", "x, more=0, ", "run > in order"),
        ("x, ", "x, /, ", "run > may be"),
        ("fast=False", "fast=False, more", "run > must have"),
        ("times=1", "times=2", "defaults > times"),
    ],
)
def test_the_python_package(old, new, named):
    def facts_of(text):
        module = types.ModuleType("package")
        exec(compile(text, "package.py", "exec"), vars(module))
        return package_facts(module)

    check(facts_of, PACKAGE, old, new, named)


PAGE = """A client has an address. `load(source)` takes `--max-models`.

```python
total = client.score(text)
```
"""


def test_only_code_shows_a_name():
    assert {"load", "source", "max_models", "score", "total"} <= names_in(PAGE)
    assert "address" not in names_in(PAGE)
    assert members_in(PAGE) & {"load", "score", "source", "total", "address"} == {"load", "score"}


@pytest.mark.parametrize(
    "path",
    [
        "describe methods",
        "describe methods generate",
        "describe ops",
        "calls info stats",
        "routes metrics",
        "python",
        "python Client",
    ],
)
def test_a_name_that_the_docs_do_not_show_is_not_frozen(path):
    facts = frozen_facts()
    functools.reduce(operator.getitem, path.split(), facts)["in_no_doc"] = {}
    assert documented(facts) == frozen_facts()


def test_facts_are_written_whole():
    assert json.loads(to_text(frozen_facts())) == frozen_facts()


@pytest.mark.parametrize(("facts", "code"), [({"a": 1, "b": 2}, 0), ({"b": 2}, 1)])
def test_freezing_only_adds(monkeypatch, tmp_path, facts, code):
    monkeypatch.setattr(freeze, "FROZEN", tmp_path)
    monkeypatch.setattr(freeze, "frozen_facts", lambda: {"flags": {"a": 1}})
    monkeypatch.setattr(freeze, "present_facts", lambda: {"flags": facts})
    assert freeze.main() == code
    assert [json.loads(path.read_text()) for path in tmp_path.iterdir()] == (
        [] if code else [facts]
    )


def test_freezing_keeps_the_reals_that_were_frozen():
    old, new = {NEAR: [1.0, {"a": 2.0}]}, {NEAR: [1.00001, {"a": 2.00001, "b": 3.0}]}
    assert extended(old, new) == {NEAR: [1.0, {"a": 2.0, "b": 3.0}]}
