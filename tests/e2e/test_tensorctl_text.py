"""Text from a daemon or a file stays text on the terminal, in every command of tensorctl."""

import json
import re

import pytest

from tests.support.corpus import failure, made_up_score, tensorctl
from tests.support.mock_daemon import GENERATION, MockDaemon, chunk
from tests.support.terminal import Terminal

CONTROLS = "\x1b]0;title\x07\x1b[31m\r\x08\x7f\x9b\u202e\u2066\u2028"
NAME = f"é{CONTROLS}\nforged"
UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\udc80-\udcff]")
OWN_SEQUENCES = re.compile(r"\r?\x1b\[(K|\?7[hl])|\r(?=\n)")
PATIENT = "--timeout-ms=0"
TOP = f"top -n1 -i0.01 {PATIENT}"

INFO = {
    "version": NAME,
    "devices": [{"name": NAME}],
    "models": [{"name": NAME, "dtype": NAME, "context": 8, "vocabulary": 8, "fingerprint": NAME}],
    NAME: NAME,
}
OP = {
    "name": "op",
    "help": NAME,
    "inputs": [{"name": NAME}],
    "outputs": [NAME, NAME],
    "attrs": [{"name": NAME, "type": "string", "default": NAME}],
}


def hostile(id, method, args):
    if method == "generate":
        chunks = [chunk(id, f"é{CONTROLS}", 1)] if args.get("stream") else []
        return [*chunks, [1, id, None, GENERATION | {"finish_reason": NAME}]]
    results = {
        "info": lambda: INFO,
        "list_models": lambda: {"models": [{"name": NAME, "source": NAME, "loaded": False}]},
        "describe": lambda: {"ops": [OP, OP | {"name": NAME}]},
        "tokenize": lambda: {"tokens": [1], NAME: NAME},
        "score": lambda: made_up_score(args["prompt"]) | {"fingerprint": NAME},
    }
    return [[1, id, None, results[method]()]]


def refusing(id, *_):
    return [failure(id, NAME)]


def shown_by(*args, script=hostile, status=0):
    """What it shows, less the sequences that it draws with. That must hold no control."""
    with MockDaemon(script, script) as peer, Terminal(peer.address, *args) as terminal:
        assert terminal.wait_for_exit() == status, terminal.shown
        return checked(terminal.shown)


def checked(shown):
    text = OWN_SEQUENCES.sub("", shown)
    assert not UNSAFE.search(text) and "\nforged" not in text, text
    return text


@pytest.mark.parametrize(
    "command",
    ["generate a", "info", "info --all", "list", "op", "op op --help", TOP, "bench -c1 -n1"],
)
def test_results(command):
    assert "é\ufffd]0;title\ufffd" in shown_by(*command.split())


@pytest.mark.parametrize(
    "command",
    ["generate a -q", "tokenize a", "info", TOP, "bench -c1 -n1"],
)
def test_json_keeps_its_meaning(command):
    shown = shown_by(*command.split(), "--json")
    assert json.dumps(NAME) in json.dumps(json.loads(shown))


@pytest.mark.parametrize(
    "command",
    ["generate a", "score -t a", "tokenize a", "op", "info", TOP, "bench", "load a", "unload a"],
)
def test_errors(command):
    assert "says é\ufffd]0;title" in shown_by(*command.split(), script=refusing, status=1)


def test_the_errors_that_bench_counts():
    def script(id, method, args):
        return (hostile if method == "info" else refusing)(id, method, args)

    assert "1 é\ufffd]0;title" in shown_by("bench", script=script, status=1)


def test_the_full_screen():
    with MockDaemon(hostile) as peer, Terminal(peer.address, "top", "-i3600", PATIENT) as terminal:
        terminal.wait_for_picture(lambda picture: "weights" in picture)
        assert "models é\ufffd]0;title" in checked(terminal.picture)


def test_bytes_that_are_not_utf8():
    shown = shown_by("info", script=lambda id, *_: [[1, id, None, {"version": b"\x9b2J\xe2\x80"}]])
    assert "version: \ufffd2J\ufffd\n" in shown


def test_a_corpus_and_its_name(tmp_path):
    corpus = tmp_path / f"{CONTROLS}.jsonl"
    line = f'{{"text":\t{json.dumps(CONTROLS, ensure_ascii=False)}}}\n'.encode()
    corpus.write_bytes(line)

    assert json.loads(shown_by("score", corpus, "-q"))["text"] == CONTROLS
    assert "␛[1.4]" in shown_by("score", corpus, "--color")
    assert "\ufffd.jsonl" in shown_by("score", corpus, "-o", tmp_path / "scored")
    assert (tmp_path / "scored").read_bytes().startswith(line[:-2])


def test_a_pipe_gets_a_result_s_bytes_but_no_control_in_a_name():
    with MockDaemon(hostile, hostile) as peer:
        output, messages = tensorctl(peer.address, "generate", "a")
        assert output.decode() == f"é{CONTROLS}\n"
        checked(messages + tensorctl(peer.address, "info")[0].decode())
