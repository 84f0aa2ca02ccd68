"""tensorctl score continues its own output, and leaves any other alone."""

import re
import signal

import pytest

from tests.support.corpus import BAD_LINES, as_lines, records, scorer, sentences, start, tensorctl
from tests.support.daemon import PATIENCE, wait_until
from tests.support.mock_daemon import HANG_UP, MockDaemon

CORPUS = b'{"id": 1, "text": "caf\xc3\xa9"}\n\nbad\n{"text": "the end"}\n'

# The start of an output for CORPUS, as users have stored it. Every later release must resume it.
STORED = (
    b'{"id": 1, "text": "caf\xc3\xa9", "score": {"settings": "a0725b762901", "count": 4, '
    b'"total": -4.0, "perplexity": 2.5}}\n'
    b'{"score": {"settings": "a0725b762901", "line": 3, "error": "in other words"}}\n'
)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


def resume(out, *args, input=CORPUS, status=BAD_LINES, script=None):
    """Returns the texts that it had scored, and its messages."""
    with MockDaemon(script or scorer()) as peer:
        _, messages = tensorctl(
            peer.address, "score", "--format=jsonl", "-o", out, *args, input=input, status=status
        )
    return [args["prompt"] for _, _, args in peer.received if args.get("prompt")], messages


def test_an_output_that_was_cut_anywhere(out):
    resume(out)
    whole = out.read_bytes()
    ends = [match.end() for match in re.finditer(b"\n", whole)]

    for size in sorted({*range(0, len(whole), 11), *ends, *(end - 1 for end in ends)}):
        out.write_bytes(whole[:size])
        scored, messages = resume(out)
        assert out.read_bytes() == whole, size
        assert scored == ["café"] * (size < ends[0]) + ["the end"] * (size < ends[2])
        assert "line 3: not JSON" in messages
        assert "2 documents, 11 tokens, perplexity 2.71828;" in messages


def test_a_stored_output_still_resumes(out):
    out.write_bytes(STORED)
    assert resume(out)[0] == ["café", "the end"]  # it names no fingerprint, so it is checked
    assert out.read_bytes().startswith(STORED) and len(records(out.read_bytes())) == 3


def test_a_record_that_the_first_release_could_not_read_stays_as_it_was(out):
    out.write_bytes(STORED)
    conversation = b'{"messages": [{"role": "assistant", "content": "a"}]}'
    assert resume(out, input=CORPUS.replace(b"bad", conversation))[0] == ["café", "the end"]
    assert out.read_bytes().startswith(STORED)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_run_that_was_killed(daemon, out, number):
    lines = sentences(200)
    command = ["score", "--per-token"]
    unbroken = records(tensorctl(daemon.address, *command, input=as_lines(lines))[0])

    with start(daemon.address, *command, "-o", out, bufsize=0) as process:
        process.stdin.write(as_lines(lines[:150]))
        wait_until(lambda: out.exists() and b"\n" in out.read_bytes())
        _, messages = tensorctl(daemon.address, *command, "-o", out, input=b"a", status=2)
        assert "another run is writing" in messages
        process.send_signal(number)
        assert process.wait(PATIENCE) == (130 if number == signal.SIGINT else -number)
    kept = out.read_bytes().rpartition(b"\n")[0]

    _, messages = tensorctl(daemon.address, *command, "-o", out, input=as_lines(lines))
    assert out.read_bytes().startswith(kept) and "resumed after" in messages
    for found, wanted in zip(records(out.read_bytes()), unbroken, strict=True):
        assert found["text"] == wanted["text"]
        # Rounding varies with the size of a step.
        assert found["score"]["logprobs"] == pytest.approx(wanted["score"]["logprobs"], abs=1e-4)


@pytest.mark.parametrize(
    ("form", "content"),
    [
        ("jsonl", CORPUS),
        ("lines", 'a "café"\r\n\nb\\\tc\n'.encode()),
        ("csv", b'text,id\n"a,\nb",1\ncd,2\n'),
        ("lines", "é🙂\nb\n".encode("utf-16")),
    ],
)
def test_a_pipe_that_broke_anywhere(out, form, content):
    def score(input):
        with MockDaemon(scorer()) as peer:
            with start(peer.address, "score", "--format", form, "-o", out) as process:
                _, messages = process.communicate(input, PATIENCE)
            assert process.returncode in (0, BAD_LINES), messages
        return out.read_bytes()

    whole = score(content)
    for size in range(len("text,id") if form == "csv" else 1, len(content)):
        out.unlink()
        score(content[:size])
        assert score(content) == whole, size


@pytest.mark.parametrize(
    ("form", "last_line"),
    [
        ("jsonl", b'{"score": {"settings": "a0725b762901", "line": 4, "error": "not JSON"}}\n'),
        ("lines", None),
    ],
)
def test_a_broken_pipe_s_output_with_no_fingerprints(out, form, last_line):
    if last_line:
        out.write_bytes(STORED + last_line)
    else:
        resume(out, "--format=lines", input=CORPUS[:-7], status=0)
        out.write_bytes(re.sub(rb'"fingerprint": "\w+", ', b"", out.read_bytes()))
    resume(out, "--format", form, status=BAD_LINES if last_line else 0)
    assert "the end" in records(out.read_bytes())[2]["text"]


def test_json_that_was_scored_as_text_names_the_flag_that_continues_it(out):
    resume(out, "--format=lines", status=0)
    with MockDaemon(scorer()) as peer:
        _, messages = tensorctl(peer.address, "score", "-o", out, input=CORPUS, status=2)
    assert "only --format lines continues" in messages


def test_a_daemon_that_went_away(out):
    script = scorer(lambda id, prompt: [HANG_UP] if prompt == "the end" else None)
    assert "The same command resumes" in resume(out, script=script, status=1)[1]
    assert resume(out)[0] == ["the end"]
    assert len(records(out.read_bytes())) == 3


@pytest.mark.parametrize("torn", [False, True])
@pytest.mark.parametrize(
    "flag",
    [
        *["--bos", "--stride=5", "--no-special", "--context=a", "--into=other"],
        *["--per-token", "--stats=rank", "--top-logprobs=1", "--line-numbers"],
    ],
)
def test_other_settings_are_refused(out, flag, torn):
    resume(out)
    before = out.read_bytes()[: 80 if torn else -5]
    out.write_bytes(before)

    scored, messages = resume(out, flag, status=2)
    assert "line 1 was scored with another model or other options" in messages
    assert out.read_bytes() == before and not scored


def test_another_model_is_refused(daemon, out):
    resume(out)
    before = out.read_bytes()
    command = ["score", "--format=jsonl", "-o", out]
    assert "another model" in tensorctl(daemon.address, *command, input=CORPUS, status=2)[1]
    assert out.read_bytes() == before


@pytest.mark.parametrize(
    ("input", "reason"),
    [
        (CORPUS.replace(b"1", b"2"), "line 1 does not belong"),
        (CORPUS.replace(b"bad", b'{"text": "mended"}'), "line 2 does not belong"),
        (CORPUS.replace(b"end", b"enD") + CORPUS, "line 3 does not belong"),
        (CORPUS.partition(b"bad")[0], "line 2 is past the end"),
    ],
)
def test_other_input_is_refused(out, input, reason):
    resume(out)
    before = out.read_bytes()
    scored, messages = resume(out, input=input, status=2)
    assert reason in messages and out.read_bytes() == before and not scored


@pytest.mark.parametrize(
    "content", [b"notes", b"\n", CORPUS, CORPUS.split(b"\n")[0], STORED.replace(b"2.5", b"\0\0\0")]
)
def test_a_foreign_or_damaged_file_is_left_alone(out, content):
    out.write_bytes(content)
    assert "cannot resume" in resume(out, status=2)[1]
    assert out.read_bytes() == content
