"""No client takes all the threads that tokenize, and no text takes memory that is not counted."""

import json
from contextlib import ExitStack

import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.kept import refusal
from tests.support.wire import Wire, request

LONG_TEXT = "the tide " * 1000
MOST_THREADS = 10


@pytest.fixture
def connect(start_daemon, tiny_checkpoint, faults, tmp_path):
    """Connects a user to a daemon whose text threads stall at their first allocation."""
    tokens = tmp_path / "tokens"
    tokens.write_text("first\nsecond\n")
    daemon = start_daemon("--model", tiny_checkpoint, "--token-file", tokens, **faults.options)

    def connect(token):
        wire = stack.enter_context(Wire(daemon.address))
        wire.send(request(0, "auth", token=token))
        assert wire.responses(1)[0][0] is None
        return wire

    with ExitStack() as stack, faults.off_loop.stalled():
        yield connect


def flood(wire, count):
    wire.send(*(request(id, "tokenize", text=LONG_TEXT) for id in range(count)))
    wire.assert_usable()


def assert_gets_a_thread(wire):
    """The call is long enough to need a text thread, which refuses it without allocating."""
    for _ in range(MOST_THREADS):
        wire.send(request(1, "detokenize", tokens=[1] * 5000 + [10**6]))
        assert "index 5000" in wire.error(1, "invalid_argument")


def test_a_connection_leaves_a_thread_for_its_users_others(connect, faults):
    flood(connect("first"), 2 * MOST_THREADS)
    faults.off_loop.wait_for_stall()
    assert_gets_a_thread(connect("first"))


def test_a_user_with_many_connections_leaves_a_thread_for_other_users(connect, faults):
    for _ in range(2 * MOST_THREADS):
        flood(connect("first"), 2)
    faults.off_loop.wait_for_stall()
    assert_gets_a_thread(connect("second"))


def test_a_call_that_waits_for_a_thread_can_be_cancelled(connect):
    wire = connect("first")
    flood(wire, MOST_THREADS + 1)
    wire.send([2, "cancel", [{"id": MOST_THREADS}]])
    wire.error(MOST_THREADS, "cancelled")


# ---- Memory ----

BIG_TEXT = "the tide " * 100_000
TOO_MUCH = {
    "a text": ("tokenize", {"text": BIG_TEXT}),
    "a prompt": ("generate", {"prompt": BIG_TEXT, "truncate": "left", "max_tokens": 1}),
    "a prompt of ids": ("generate", {"prompt": [1] * 300_000, "truncate": "left", "max_tokens": 1}),
    "a text to give back": ("detokenize", {"tokens": [600] * 100_000}),
}


@pytest.fixture
def capped(start_daemon, tiny_checkpoint):
    with start_daemon("--model", tiny_checkpoint, "--max-result-memory", "1MiB").client() as client:
        yield client


@pytest.mark.parametrize("name", TOO_MUCH)
def test_tokenizing_counts_against_the_limit(capped, name):
    method, args = TOO_MUCH[name]
    assert "max_result_memory" in refusal("too_large", capped.call, method, **args)


def test_a_reply_counts_against_the_limit(start_daemon, tiny_checkpoint):
    with start_daemon(
        "--model", tiny_checkpoint, "--max-result-memory", "64KiB"
    ).client() as client:
        args = {"prompt": [1], "max_tokens": 200, "ignore_eos": True}
        message = refusal("too_large", client.call, "generate", top_logprobs=64, **args)
        assert "max_result_memory" in message
        for _ in range(20):
            assert len(client.call("generate", top_logprobs=8, **args)["tokens"]) == 200


def test_so_does_the_text_of_a_reply_of_long_tokens(start_daemon, tmp_path):
    folder = make_checkpoint(tmp_path / "long")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    token = tokenizer["added_tokens"][0]
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary.pop(token["content"], None)
    token["content"] = "x" * 1000
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    with start_daemon("--model", folder, "--max-result-memory", "64KiB").client() as client:
        args = {"prompt": [1], "logit_bias": [[token["id"], 1000]], "ignore_eos": True}
        args["skip_special_tokens"] = False
        message = refusal("too_large", client.call, "generate", max_tokens=100, **args)
        assert "max_result_memory" in message
        assert client.call("generate", max_tokens=60, **args)["text"] == "x" * 60_000


def test_what_a_call_was_charged_comes_back(capped):
    for _ in range(100):
        tokens = capped.tokenize(LONG_TEXT).tokens
        assert capped.detokenize(tokens).text == LONG_TEXT
        assert capped.score([1], context=LONG_TEXT).count == 1
        refusal("too_large", capped.generate, LONG_TEXT)
        refusal("invalid_argument", capped.call, "tokenize", text=LONG_TEXT.encode() + b"\xff")
    assert capped.generate([1] * 250_000, truncate="left", max_tokens=1).prompt_tokens == 255
