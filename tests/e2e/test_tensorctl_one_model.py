"""An output of tensorctl score never holds the scores of two models."""

import json
from pathlib import Path

import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.corpus import (
    BAD_LINES,
    FINGERPRINT,
    INFO,
    MODEL,
    as_lines,
    failure,
    records,
    scorer,
    sentences,
    start,
    tensorctl,
)
from tests.support.daemon import PATIENCE, wait_until
from tests.support.mock_daemon import MockDaemon

# Each *.scored was written by the first release's own programs, with `--model tiny --dtype f32`.
# Every later release must resume them. Never write them again.
STORED = Path(__file__).with_name("stored_scores")
RUNS = {
    "records.jsonl": [],
    "lines.txt": ["--bos", "--line-numbers", "--per-token"],
}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def serve(start_daemon, tmp_path):
    """Serves a new checkpoint under the same source each time."""

    def serve(**options):
        make_checkpoint(tmp_path / "tiny", **options)
        flags = ["--model", "tiny", "--dtype", "f32", "--allow-load", tmp_path]
        return start_daemon(*flags, launcher=["env", "-C", tmp_path])

    return serve


def stored_lines(name):
    return (STORED / name).with_suffix(".scored").read_bytes().splitlines(keepends=True)


def nudge(tensors):
    """As a few steps of training would."""
    tensors["ln_f.weight"] *= 1.002


def test_records_and_info_name_the_fingerprint(daemon, client):
    fingerprint = client.info().models[0]["fingerprint"]
    (record,) = records(tensorctl(daemon.address, "score", "-t", "The cat")[0])
    assert record["score"]["fingerprint"] == fingerprint
    assert f"fingerprint: {fingerprint}\n" in tensorctl(daemon.address, "info")[0].decode()


def test_new_weights_under_the_same_source_are_refused(serve, out):
    lines = sentences(6)
    first = serve()
    tensorctl(first.address, "score", "-o", out, input=as_lines(lines[:3]))
    first.stop()
    before = out.read_bytes()

    other = serve(edit_tensors=nudge)
    _, messages = tensorctl(other.address, "score", "-o", out, input=as_lines(lines), status=2)
    assert "line 1 was scored with another model" in messages and out.read_bytes() == before
    other.stop()

    _, messages = tensorctl(serve().address, "score", "-o", out, input=as_lines(lines))
    assert "resumed after 3" in messages and len(records(out.read_bytes())) == 6


def test_a_model_that_is_swapped_during_a_run(serve, tmp_path, out):
    daemon = serve()
    other = make_checkpoint(tmp_path / "other", seed=1)

    with start(daemon.address, "score", "-o", out, bufsize=0) as process:
        process.stdin.write(b"the first\n")
        wait_until(lambda: out.exists() and out.read_bytes().endswith(b"\n"))
        tensorctl(daemon.address, "unload", "tiny")
        tensorctl(daemon.address, "load", f"tiny={other}")
        _, messages = process.communicate(b"the second\n", PATIENCE)

    assert process.returncode == 1 and b"now serves another model" in messages
    assert [record["text"] for record in records(out.read_bytes())] == ["the first"]


def test_another_model_s_refusal_is_not_recorded():
    swapped = []
    usual = scorer(lambda id, _: swapped.append(True) or [failure(id, "invalid_argument")])

    def script(id, method, args):
        if method == "info" and swapped:
            return [[1, id, None, INFO | {"models": [MODEL | {"fingerprint": FINGERPRINT[::-1]}]}]]
        return usual(id, method, args)

    with MockDaemon(script) as peer:
        assert tensorctl(peer.address, "score", input=b"a\n", status=1)[0] == b""


@pytest.mark.parametrize("name", RUNS)
def test_an_output_of_the_first_release_resumes(serve, out, name):
    daemon = serve()
    command = ["score", STORED / name, *RUNS[name], "-o", out]
    lines = stored_lines(name)
    wanted = [json.loads(line)["score"].get("total") for line in lines]

    for kept in {1, 3, min(9, len(lines) - 1), len(lines) - 1, len(lines)}:
        before = b"".join(lines[:kept])
        out.write_bytes(before + b"".join(lines[kept:])[:60])
        _, messages = tensorctl(daemon.address, *command, status=BAD_LINES)
        after = out.read_bytes()
        assert after.startswith(before) and f"resumed after {kept}\n" in messages

        found = [json.loads(line)["score"].get("total") for line in after.splitlines()]
        for total, stored in zip(found, wanted, strict=True):
            assert stored is None or total == pytest.approx(stored, rel=1e-4)
        tensorctl(daemon.address, *command, status=BAD_LINES)  # it now has records of both kinds
        assert out.read_bytes() == after


@pytest.mark.parametrize("weights", [{"seed": 1}, {"edit_tensors": nudge}])
def test_an_output_of_the_first_release_is_not_mixed(serve, out, weights):
    before = b"".join(stored_lines("records.jsonl"))[:-20]
    out.write_bytes(before)

    daemon = serve(**weights)
    _, messages = tensorctl(daemon.address, "score", STORED / "records.jsonl", "-o", out, status=2)
    assert "was scored with another model" in messages and out.read_bytes() == before


def test_its_last_record_is_checked_too(serve, out):
    *lines, last, torn = stored_lines("records.jsonl")
    before = b"".join(lines) + last.replace(b'"total": -', b'"total": -1') + torn[:20]
    out.write_bytes(before)

    _, messages = tensorctl(serve().address, "score", STORED / "records.jsonl", "-o", out, status=2)
    assert f"line {len(lines) + 1} was scored with another model" in messages
    assert out.read_bytes() == before
