"""tensorctl embed: its two outputs, its batches, and resuming."""

import gzip
import json
import signal

import numpy as np
import pytest

from tests.support.corpus import (
    BAD_LINES,
    FINGERPRINT,
    as_lines,
    failure,
    records,
    sentences,
    start,
    tensorctl,
)
from tests.support.corpus_files import TEXTS, table
from tests.support.daemon import PATIENCE, wait_until
from tests.support.mock_daemon import MockDaemon
from tests.support.mock_vectors import CONTEXT, WIDTH, encoder, result_of, vectors_of

LONG = "x" * (CONTEXT + 1)
MIXED = as_lines(['{"text": "a"}', "not JSON", f'{{"text": "{LONG}"}}', '{"text": "b", "id": 7}'])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "v.npy"


def index_of(out):
    return out.with_name(f"{out.name}.jsonl")


def stored(out):
    return out.read_bytes(), index_of(out).read_bytes()


def embed(*args, script=None, **options):
    """Returns the arguments of its calls, what it printed, and its messages."""
    with MockDaemon(script or encoder()) as peer:
        printed = tensorctl(peer.address, "embed", *args, **options)
    return [args for _, method, args in peer.received if method == "embed"][1:], *printed


def texts_in(calls):
    return [text for call in calls for text in call["inputs"]]


def test_json_lines_hold_each_vector_exactly():
    lines = sentences(700)
    calls, output, messages = embed(input=as_lines(lines))
    found = records(output)

    assert [len(call["inputs"]) for call in calls] == [256, 256, 188]
    assert [each["text"] for each in found] == lines
    assert list(found[0]) == ["text", "embedding_info", "embedding"]
    assert found[0]["embedding_info"]["fingerprint"] == FINGERPRINT
    assert np.array_equal(np.float32([each["embedding"] for each in found]), vectors_of(lines))
    assert messages.startswith(f"700 documents, {WIDTH} dimensions;")


def test_a_row_of_npy_for_each_line_of_its_index(tmp_path, out):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(table()))
    embed(tmp_path, "-o", out)

    assert np.array_equal(np.load(out), vectors_of(TEXTS))
    assert [
        (each["id"], each["text"], each["embedding_info"]["line"])
        for each in records(index_of(out).read_bytes())
    ] == list(zip("0123", TEXTS, [2, 3, 5, 6], strict=True))
    assert not embed(tmp_path, "-o", out)[0]  # and it reads neither of its outputs


def test_no_documents_make_an_empty_array(out):
    embed("-o", out)
    assert np.load(out).shape == (0, WIDTH)


def test_every_option_reaches_the_daemon():
    flags = ["--prompt-name=query", "--dimensions=2", "--no-normalize", "--cache-salt=ann"]
    calls, output, _ = embed(*flags, "--into=v", "-t", "hi")
    assert calls == [
        {"model": "mock", "inputs": ["hi"], "prompt_name": "query", "dimensions": 2}
        | {"normalize": False, "truncate": True, "cache_salt": "ann"}
    ]
    assert len(records(output)[0]["v"]) == 2 and "v_info" in records(output)[0]
    assert embed("--normalize", "-t", "hi")[0][0]["normalize"] is True


def test_a_bad_or_overlong_record_keeps_its_row(out):
    _, _, messages = embed("-o", out, input=MIXED, status=BAD_LINES)
    vectors, index = np.load(out), records(index_of(out).read_bytes())

    assert np.array_equal(vectors[[0, 3]], vectors_of(["a", "b"])) and np.isnan(vectors[1:3]).all()
    assert ["error" in each["embedding_info"] for each in index] == [False, True, True, False]
    assert index[2]["text"] == LONG and "line 2: not JSON" in messages
    assert "line 3: longer than the 100 tokens" in messages and "--truncate" in messages


def test_truncation_is_asked_for_and_recorded():
    _, output, messages = embed("--truncate", input=as_lines(["a", LONG, "b"]))
    assert [each["embedding_info"]["truncated"] for each in records(output)] == [False, True, False]
    assert "1 truncated" in messages


def test_blank_lines_that_have_no_row_are_mentioned(out):
    assert "blank" not in embed("-o", out, input=b"a\nb\n\n")[2]
    assert "blank lines have no row" in embed("-o", out, input=b"a\nb\n\nc\n")[2]


def test_a_text_that_the_daemon_refuses_spoils_no_other(out):
    lines = sentences(600)
    refused = {lines[0], lines[300], lines[301], lines[599]}
    script = encoder(lambda id, texts: [failure(id, "too_large")] if refused & {*texts} else None)
    embed("-o", out, script=script, input=as_lines(lines), status=BAD_LINES)

    wanted = vectors_of(lines)
    wanted[[0, 300, 301, 599]] = np.nan
    assert np.array_equal(np.load(out), wanted, equal_nan=True)


def test_calls_are_pipelined_and_busy_is_tried_again(tmp_path, out):
    lines = sentences(2048)
    held = []

    def answer(id, texts):
        result = result_of("embed", {"inputs": texts}) | {"fingerprint": FINGERPRINT}
        held.append(failure(id, "busy") if len(held) % 3 == 1 else [1, id, None, result])
        return [] if len(held) < 8 else held[::-1] if len(held) == 8 else held[-1:]

    (tmp_path / "in").write_bytes(as_lines(lines))
    embed(tmp_path / "in", "-o", out, script=encoder(answer))
    assert np.array_equal(np.load(out), vectors_of(lines))


def test_a_slow_pipe_gets_each_vector_before_its_next_line():
    with MockDaemon(encoder()) as peer, start(peer.address, "embed", bufsize=0) as process:
        for text in ("a", "the second"):
            process.stdin.write(text.encode() + b"\n")
            assert json.loads(process.stdout.readline())["text"] == text
        process.communicate(timeout=PATIENCE)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_run_that_was_killed_resumes_to_the_same_bytes(tmp_path, out, number):
    lines = sentences(900)
    embed("-o", tmp_path / "unbroken.npy", input=as_lines(lines))

    with MockDaemon(encoder()) as peer, start(peer.address, "embed", "-o", out) as process:
        process.stdin.write(as_lines(lines[:500]))
        process.stdin.flush()
        wait_until(lambda: index_of(out).exists() and b"\n" in index_of(out).read_bytes())
        process.send_signal(number)
        process.wait(PATIENCE)
    early = np.load(out)
    assert len(early) > 0 and np.array_equal(early, vectors_of(lines[: len(early)]))

    assert len(texts_in(embed("-o", out, input=as_lines(lines))[0])) < len(lines)
    assert stored(out) == stored(tmp_path / "unbroken.npy")


def test_either_file_may_be_cut_anywhere(out):
    embed("-o", out, input=MIXED, status=BAD_LINES)
    vectors, index = stored(out)
    first_line, row = index.index(b"\n") + 1, 4 * WIDTH

    for vector_size in (0, 128, 128 + row - 1, 128 + 3 * row + 1, len(vectors)):
        for index_size in (0, 20, first_line, len(index) - 1, len(index)):
            out.write_bytes(vectors[:vector_size])
            index_of(out).write_bytes(index[:index_size])
            calls, _, _ = embed("-o", out, input=MIXED, status=BAD_LINES)
            assert stored(out) == (vectors, index), (vector_size, index_size)
            assert ("a" in texts_in(calls)) == (vector_size < 128 + row or index_size < first_line)


def test_json_lines_may_be_cut_anywhere(tmp_path):
    out = tmp_path / "v.jsonl"
    embed("-o", out, input=MIXED, status=BAD_LINES)
    whole = out.read_bytes()

    for size in range(0, len(whole) + 1, 53):
        out.write_bytes(whole[:size])
        embed("-o", out, input=MIXED, status=BAD_LINES)
        assert out.read_bytes() == whole, size


@pytest.mark.parametrize(
    ("flags", "options", "reason"),
    [
        ([], {"script": encoder(fingerprint="f" * 32)}, "embedded with another model, whose"),
        (["--prompt-name=query"], {}, "another model or other options"),
        (["--truncate"], {}, "another model or other options"),
        (["--dimensions=2"], {}, "with vectors of 2 values"),
        ([], {"input": b"b\na\n"}, "does not belong to this input"),
        ([], {"input": b"a\n"}, "past the end"),
    ],
)
def test_another_model_or_input_is_refused(out, flags, options, reason):
    embed("-o", out, input=b"a\nb\n")
    before = stored(out)
    calls, _, messages = embed("-o", out, *flags, status=2, **{"input": b"a\nb\nc\n"} | options)
    assert reason in messages and f"cannot resume {out}:" in messages
    assert stored(out) == before and not calls


def test_a_model_that_changes_during_a_run(out):
    other = result_of("embed", {"inputs": ["a"]}) | {"fingerprint": "f" * 32}
    script = encoder(lambda id, texts: [[1, id, None, other]])
    assert "serves another model" in embed("-o", out, input=b"a", script=script, status=1)[2]
    assert np.load(out).shape == (0, WIDTH)


def test_removing_the_array_starts_again(out):
    embed("-o", out, input=b"a\nb\n")
    out.unlink()
    embed("-o", out, "--dimensions=2", input=b"c\n")
    assert np.array_equal(np.load(out), vectors_of(["c"], 2))
    assert len(records(index_of(out).read_bytes())) == 1


def test_files_of_other_programs_are_left_alone(out):
    np.save(out, vectors_of(["a"]))
    before = out.read_bytes()
    assert "cannot resume" in embed("-o", out, input=b"a\n", status=2)[2]
    assert out.read_bytes() == before and not index_of(out).exists()

    index_of(out).write_bytes(b"notes\n")
    assert "cannot resume" in embed("-o", out, input=b"a\n", status=2)[2]
    assert stored(out) == (before, b"notes\n")
    out.unlink()
    assert "cannot resume" in embed("-o", out, input=b"a\n", status=2)[2]
    assert index_of(out).read_bytes() == b"notes\n" and not out.exists()


@pytest.mark.parametrize(
    ("args", "input", "status", "message"),
    [
        (["-o", "v.npz"], b"", 2, "*.npy or *.jsonl"),
        (["--into=text"], b"", 2, "name the document"),
        ([], b'{"text": "a", "embedding": [1]}', BAD_LINES, '"embedding" already'),
    ],
)
def test_mistakes(tmp_path, args, input, status, message):
    assert message in embed(*args, input=input, status=status, cwd=tmp_path)[2]
