"""tensorctl chat, for one message and in a terminal, and the flags that came with it."""

import json
import os
import signal

import pytest

from tests.support.chats import (
    HERMES_CALL,
    THOUGHT,
    TOOLS,
    ZURICH,
    assistant,
    make_chat_checkpoint,
    scripted_flags,
    user,
)
from tests.support.corpus import tensorctl
from tests.support.daemon import wait_until
from tests.support.mock_daemon import GENERATION, MockDaemon, chunk
from tests.support.terminal import Terminal

USAGE = 2
CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}


def answering(id, method, args):
    """It answers "Yes.", but calls a tool when told to, and never ends its answer to "wait"."""
    if method != "chat":
        return [] if method == "cancel" else [[1, id, None, {}]]
    said = json.loads(args["messages"])[-1]["content"]
    if said == "call":
        return [[1, id, None, GENERATION | {"text": "", "tool_calls": [CALL]}]]
    return [chunk(id, "Yes.", 1), [1, id, None, GENERATION | {"text": "Yes."}]][
        : 1 + (said != "wait")
    ]


def conversations(peer):
    sent = [json.loads(args["messages"]) for _, method, args in peer.received if method == "chat"]
    return [[(each["role"], each["content"]) for each in messages] for messages in sent]


@pytest.mark.parametrize("flags", [[], ["--no-stream"]])
def test_the_answer_and_the_calls_go_to_standard_output(chat_daemon, flags):
    script = scripted_flags(*THOUGHT, "So: ", *HERMES_CALL)
    arguments = ["-m", "hermes", "--tools", json.dumps(TOOLS), *script, *flags]
    output, messages = tensorctl(chat_daemon.address, "chat", "Hi", *arguments)
    answer, call = output.decode().splitlines()

    assert (answer, json.loads(call)["function"]) == (
        "So:",
        {"name": "weather", "arguments": ZURICH},
    )
    assert messages.startswith("Hm, é.\n\n") and "finish tool_calls" in messages


def test_each_flag_reaches_the_daemon(tmp_path):
    (tmp_path / "earlier").write_text(json.dumps([user("a"), assistant("b")]))
    flags = ["--system", "Be brief.", "--messages", tmp_path / "earlier", "--no-thinking"]
    flags += ["--chat-template-kwargs", '{"x": 1}', "--tool-choice", "clock", "--regex", "a+"]

    with MockDaemon(answering) as peer:
        assert tensorctl(peer.address, "chat", *flags, input=b"c\r\nd\r\n")[0] == b"Yes.\n"
    said = [("system", "Be brief."), ("user", "a"), ("assistant", "b"), ("user", "c\nd")]
    args = peer.received[0][2]

    assert conversations(peer) == [said]
    assert json.loads(args["chat_template_kwargs"]) == {"x": 1, "enable_thinking": False}
    assert (args["tool_choice"]["function"], args["regex"]) == ({"name": "clock"}, "a+")
    assert not args.keys() & {"temperature", "max_tokens", "top_k"}


def test_a_pipe_or_a_file_follows_the_argument(tmp_path):
    (tmp_path / "notes").write_text("c\n")
    with MockDaemon(answering, answering) as peer:
        tensorctl(peer.address, "chat", "a", "-f", "-", input=b"b\n")
        tensorctl(peer.address, "chat", "a", "--file", tmp_path / "notes")
    assert conversations(peer) == [[("user", "a\n\nb")], [("user", "a\n\nc")]]


def test_a_message_leaves_an_open_pipe_unread():
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe, open(writing, "wb", 0) as feed, MockDaemon(answering) as peer:
        feed.write(b"the script's next line\n")
        tensorctl(peer.address, "chat", "a", stdin=pipe)
        assert pipe.readline() == b"the script's next line\n"
    assert conversations(peer) == [[("user", "a")]]


def test_messages_that_await_an_answer_need_no_other():
    with MockDaemon(answering) as peer:
        tensorctl(peer.address, "chat", "--messages", json.dumps([user("a")]))
    assert conversations(peer) == [[("user", "a")]]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "the message is empty"),
        (["Hi", "--system", "\udcff"], "--system is not UTF-8"),
        (["Hi", "--messages", "[1,"], "--messages is not JSON"),
        (["Hi", "--chat-template-kwargs", "[]"], "takes a JSON object"),
        (["Hi", "--tools", "absent.json"], "--tools: "),
    ],
)
def test_bad_arguments(chat_daemon, arguments, words):
    assert words in tensorctl(chat_daemon.address, "chat", *arguments, status=USAGE)[1]


@pytest.mark.parametrize("command", ["generate", "chat"])
def test_a_reply_can_be_constrained(chat_daemon, tmp_path, command):
    def reply(*flags):
        return tensorctl(chat_daemon.address, command, "Hi", *flags)[0]

    (tmp_path / "schema.json").write_text('{"const": 12}')
    assert reply("--json-schema", tmp_path / "schema.json") == b"12\n"
    assert reply("--choice", "red", "--choice", "blue") in (b"red\n", b"blue\n")


def test_tokenize_and_load_take_a_template(start_daemon, tmp_path):
    folder = make_chat_checkpoint(tmp_path / "models" / "a")
    (tmp_path / "outside").write_text("{{ messages[0].content * 2 }}")
    daemon = start_daemon("--allow-load", folder)

    tensorctl(daemon.address, "load", folder, "--chat-template", tmp_path / "outside")
    output, _ = tensorctl(daemon.address, "tokenize", "--chat", "--json", json.dumps([user("é")]))
    assert json.loads(output)["text"] == "éé"


class Talk(Terminal):
    def say(self, keys, then):
        """Types once the terminal is being edited, and waits until `then` has been shown anew."""
        wait_until(lambda: self.modes != self.first_modes and self.shown.endswith(" "), "a prompt")
        seen = len(self.shown)
        self.type(keys)
        wait_until(lambda: then in self.shown[seen:], then)


def test_a_conversation_in_the_terminal():
    with MockDaemon(answering) as peer, Talk(peer.address, "chat", "--system", "S", "-q") as talk:
        talk.say("né\\\n", then="\n  ")
        talk.say("twxo\x02\x7f\n", then="Yes.\r\n\r\n> ")
        talk.say("wait\n", then="Yes.")
        talk.process.send_signal(signal.SIGINT)
        talk.say("call\n", then="result> ")
        talk.say("9\n", then="Yes.\r\n\r\n> ")
        talk.say("/clear\n", then="\n> ")
        talk.say("pasted\nlines\n", then="Yes.\r\n\r\n> ")
        talk.type("\x04")
        assert talk.wait_for_exit() == 0 and talk.modes == talk.first_modes

    first = [("system", "S"), ("user", "né\ntwo")]
    called = [*first, ("assistant", "Yes."), ("user", "call")]
    assert conversations(peer) == [
        first,
        [*first, ("assistant", "Yes."), ("user", "wait")],
        called,
        [*called, ("assistant", ""), ("tool", "9")],
        [("system", "S"), ("user", "pasted\nlines")],
    ]


def test_a_model_that_cannot_chat_is_refused_before_anything_is_typed(daemon):
    with Terminal(daemon.address, "chat") as terminal:
        assert terminal.wait_for_exit() == 1 and "has no chat template" in terminal.shown
