"""Chats and vectors through real HAProxy, which keeps a conversation with its cached prefix."""

import json
from contextlib import ExitStack

import pytest

import tensord
from tests.fleet.haproxy import BEARER, TOKEN, HAProxy
from tests.support.chats import assistant, make_chat_checkpoint, user
from tests.support.corpus import sentences, tensorctl
from tests.support.daemon import wait_until
from tests.support.encoders import make_embedder
from tests.support.http import HTTP
from tests.support.vectors import assert_same_vectors

PAGE = 32  # tokens, of which only whole ones are cached
SYSTEM = {"role": "system", "content": 'Answer as {"role": "user"} would. ' * 3}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    made = make_chat_checkpoint(folder / "chat"), make_embedder(folder / "embedder", context=64)
    return [f"--model={each}" for each in made]


@pytest.fixture
def daemons(faults, start_daemon, models, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    flags = [*models, "--dtype", "f32", "--token-file", tmp_path / "token"]
    flags += ["--listen", "tcp:127.0.0.1:0", *HTTP, "--threads", 1]
    return start_daemon(*flags, **faults.options), start_daemon(*flags)


@pytest.fixture
def proxy(daemons):
    with HAProxy(daemons) as running:
        yield running


def requests_to_each(proxy):
    return [int(proxy.state(f"http/gpu{number}")["stot"]) for number in (1, 2)]


def chat(messages):
    return "/v1/chat/completions", {"model": "chat", "messages": messages, "max_tokens": 1}


def sorted_and_indented(messages):
    path, body = chat(messages)
    return path, json.dumps(body | {"max_tokens": len(messages)}, sort_keys=True, indent=2).encode()


def in_parts(messages):
    return chat([it | {"content": [{"type": "text", "text": it["content"]}]} for it in messages])


def past_the_buffer(messages):
    """The user's first message is long, by a field that the template leaves out."""
    system, first, *rest = messages
    return chat([system, first | {"name": '"\n' * 30_000}, *rest])


def responses(messages):
    return "/v1/responses", {"model": "chat", "input": messages, "max_output_tokens": 1}


def take_turn(client, form, messages):
    """Returns the prompt's tokens, and how many of them were cached."""
    usage = client.post(*form(messages), BEARER).result["usage"]
    name = "prompt_tokens" if "prompt_tokens" in usage else "input_tokens"
    return usage[name], usage[f"{name}_details"]["cached_tokens"]


@pytest.mark.parametrize("form", [chat, sorted_and_indented, in_parts, past_the_buffer, responses])
def test_conversations_that_share_a_system_prompt_are_spread_and_stay(proxy, form):
    # With an odd number, taking the daemons in turn would move each of them at every turn.
    conversations = [[SYSTEM, user(text * 3)] for text in sentences(7)]
    lengths = [0] * len(conversations)

    for turn in range(4):
        for index, messages in enumerate(conversations):
            with proxy.https() as client:
                length, cached = take_turn(client, form, messages)
            assert cached >= lengths[index] // PAGE * PAGE, (turn, index)
            lengths[index] = length
            messages += [assistant("The tide came in. " * 2), user("And then? " * 2)]
            wait_until(lambda: proxy.state("http/BACKEND")["scur"] == "0", "the request to end")
    assert sorted(requests_to_each(proxy)) == [3 * 4, 4 * 4]


def test_conversations_that_open_alike_do_not_pile_up_on_one_daemon(proxy, faults):
    examples = [SYSTEM, user("2 + 2"), assistant("4")]
    proxy.command("set server http/gpu2 state drain")

    with ExitStack() as stack:
        first, *others = [stack.enter_context(proxy.https()) for _ in range(13)]
        take_turn(first, chat, [*examples, user("1 + 1")])
        proxy.command("set server http/gpu2 state ready")

        with faults.step.stalled():
            for count, client in enumerate(others, 2):
                client.send("POST", *chat([*examples, user(f"{count} + 1")]), BEARER)
                wait_until(lambda n=count: sum(requests_to_each(proxy)) == n, "it to be sent on")
        assert all(client.receive().status == 200 for client in others)
    assert min(requests_to_each(proxy)) >= 4


def test_a_conversation_moves_when_its_daemon_dies_and_then_stays(proxy, daemons):
    messages = [SYSTEM, user("Hello")]
    with proxy.https() as client:
        length, _ = take_turn(client, chat, messages)
        daemons[requests_to_each(proxy).index(1)].kill()
        assert take_turn(client, chat, messages) == (length, 0)
        assert take_turn(client, chat, messages)[1] >= length - PAGE


def test_each_client_chats_and_embeds_through_it(proxy, daemons, tmp_path):
    with daemons[1].client(token=TOKEN) as direct:
        reply = direct.chat([user("Hello")], temperature=0, max_tokens=8)
        vectors = direct.embed(["a cat"]).embeddings

    with tensord.Client(proxy.address, TOKEN, tls=proxy.certificate) as client:
        assert client.chat([user("Hello")], temperature=0, max_tokens=8).tokens == reply.tokens
        assert_same_vectors(client.embed(["a cat"]).embeddings, vectors)

    with proxy.https() as client:
        (found,) = client.post("/v1/embeddings", {"input": "a cat"}, BEARER).result["data"]
        assert_same_vectors([found["embedding"]], vectors)

    flags = ["--ca-file", proxy.certificate, "--token-file", tmp_path / "token"]
    printed, _ = tensorctl(proxy.address, "chat", "Hello", "-t0", "-n8", "--json", *flags)
    assert json.loads(printed)["tokens"] == reply.tokens
    printed, _ = tensorctl(proxy.address, "embed", *flags, input=b"a cat\n")
    assert_same_vectors([json.loads(printed)["embedding"]], vectors)
