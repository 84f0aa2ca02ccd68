"""json_schema, regex and choice: sampled replies, and how they go with the other settings.

tests/grammar checks the masks themselves.
"""

import json
import re

import numpy as np
import pytest

import tensord
from tests.support.bpe import ALPHABET, added_token
from tests.support.checkpoints import make_checkpoint
from tests.support.corpus import tensorctl
from tests.support.daemon import Daemon
from tests.support.load import wait_for_idle
from tests.support.schemas import REGEXES, SCHEMAS, Person, validator_for
from tests.support.together import together

IDS = {chr(byte): id for id, byte in enumerate(ALPHABET)}
END, SPECIAL = 600, 601

# A random model ends few strings and lists by itself.
CLOSING = [(IDS['"'], 9), (IDS["}"], 5), (IDS["]"], 5), (IDS["\n"], -9), (END, 6)]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    def add_special(description):
        description["added_tokens"].append(added_token("<special>", SPECIAL, special=True))

    folder = tmp_path_factory.mktemp("structured") / "model"
    config = {"n_embd": 64, "n_head": 1, "n_layer": 1}
    return make_checkpoint(folder, config=config, padding=2, edit_tokenizer=add_special)


@pytest.fixture(scope="module")
def daemon(checkpoint, device):
    flags = ["--dtype", "f32", "--threads", 1]
    with Daemon("--model", checkpoint, *flags, device=device) as running:
        yield running


def samples(daemon, count, **constraint):
    settings = {"prompt": "x", "max_tokens": 250, "temperature": 2, "logit_bias": CLOSING}
    return together(daemon, "generate", [settings | constraint | {"seed": n} for n in range(count)])


def test_a_thousand_sampled_replies_are_valid(daemon):
    finished = 0
    for name, schema in SCHEMAS.items():
        replies = samples(daemon, 20, json_schema=schema)
        whole = [reply["text"] for reply in replies if reply["finish_reason"] == "eos"]
        validator = validator_for(schema)

        assert whole, name
        assert [text for text in whole if not validator.is_valid(json.loads(text))] == [], name
        finished += len(whole)
    assert len(SCHEMAS) >= 50 and finished >= 1000


@pytest.mark.parametrize("regex", REGEXES)
def test_sampled_replies_match_a_regex(daemon, regex):
    replies = samples(daemon, 10, regex=regex, max_tokens=60)
    whole = [reply["text"] for reply in replies if reply["finish_reason"] == "eos"]

    assert whole and [text for text in whole if not re.fullmatch(regex, text)] == []


def test_every_choice_can_come_and_nothing_else(daemon):
    choices = ["", "the", "the river", "é🙂", 'a"\n']
    replies = samples(daemon, 64, choice=choices, temperature=1e3)

    assert {reply["text"] for reply in replies} == set(choices)
    assert {reply["finish_reason"] for reply in replies} == {"eos"}


def test_the_best_allowed_token_is_taken_and_logprobs_are_the_models(client):
    digits = [IDS[digit] for digit in "0123456789"]
    scores = [client.score([digit], context=[7, 8]).logprobs[0] for digit in digits]
    free = client.generate([7, 8], max_tokens=1, top_logprobs=3)

    for settings in ({"temperature": 0}, {"top_k": 1}, {"top_p": 0}, {"min_p": 1}):
        reply = client.generate([7, 8], regex=r"\d", top_logprobs=3, **settings)
        assert reply.tokens == [digits[np.argmax(scores)]]
        assert reply.logprobs == pytest.approx([max(scores)], abs=1e-4)
        assert [id for id, _ in reply.top_logprobs[0]] == [id for id, _ in free.top_logprobs[0]]
    for seed in range(10):  # a mask draws as bans do
        others = {id: -np.inf for id in range(SPECIAL + 1) if id not in digits}
        by_bans = client.generate([7, 8], max_tokens=1, logit_bias=others, seed=seed)
        assert client.generate([7, 8], regex=r"\d", seed=seed).tokens == by_bans.tokens


def wishing(*ids):
    """With these, the model takes the first of the tokens that it may and has not."""
    biases = {id: 100.0 * (len(ids) - place) for place, id in enumerate(ids)}
    return {"temperature": 0, "presence_penalty": 1e5, "logit_bias": biases}


X, Y, Z, W = (IDS[letter] for letter in "XYZW")

# The regex, the settings; and the tokens, the text and the reason that result.
ENDINGS = [
    ("[XYZ]{2,3}", wishing(END, SPECIAL, W, Z, X), [Z, X, END], "ZX", "eos"),
    ("[XYZ]{2,3}", wishing(X, Y, Z, END), [X, Y, Z], "XYZ", "eos"),
    ("[XYZ]{2,3}", wishing(END, X, Y, Z) | {"ignore_eos": True}, [X, Y, Z], "XYZ", "eos"),
    ("[XYZW]+", wishing(END, X, Y, Z) | {"min_tokens": 2}, [X, Y, END], "XY", "eos"),
    ("X", {"min_tokens": 5}, [X], "X", "eos"),
    ("XY?", wishing(SPECIAL, Y) | {"stop_token_ids": [SPECIAL]}, [X, SPECIAL], "X", "stop"),
    ("XYZ", {"stop": "Y"}, [X, Y], "X", "stop"),
    ("XYZ", {"max_tokens": 2}, [X, Y], "XY", "length"),
    ("XYZ", {"max_tokens": 3}, [X, Y, Z], "XYZ", "eos"),
    ("", {}, [], "", "eos"),
]


@pytest.mark.parametrize(("regex", "settings", "tokens", "text", "reason"), ENDINGS)
def test_how_a_reply_ends(client, regex, settings, tokens, text, reason):
    reply = client.generate("x", regex=regex, **settings)
    assert (reply.tokens, reply.text, reply.finish_reason) == (tokens, text, reason)


def test_a_model_that_prefers_white_space_still_ends(client):
    spaces = {IDS[" "]: 100, IDS["\n"]: 200}
    reply = client.generate("x", json_schema=SCHEMAS["no arguments"], logit_bias=spaces)

    assert (reply.text, reply.finish_reason) == ("{\n" + " " * 40 + "}", "eos")


def test_python_takes_a_model_a_dict_or_text_and_streams(client):
    settings = {"max_tokens": 250, "logit_bias": CLOSING, "seed": 1}
    schema = Person.model_json_schema()
    text = client.generate("x", json_schema=Person, **settings).text

    assert Person.model_validate_json(text)
    assert client.generate("x", json_schema=json.dumps(schema), **settings).text == text
    assert "".join(c.text for c in client.stream("x", json_schema=schema, **settings)) == text


def test_tensorctl_takes_each_constraint(daemon, tmp_path):
    def generate(*flags, status=0):
        return tensorctl(daemon.address, "generate", "x", "-q", *flags, status=status)

    (tmp_path / "schema.json").write_text('{"const": "é"}\r\n', encoding="utf-16")

    assert generate("--json-schema", tmp_path / "schema.json")[0].decode() == '"é"\n'
    assert generate("--json-schema", '{"type": "null"}')[0] == b"null\n"
    assert generate("--regex", "X{3}")[0] == b"XXX\n"
    assert generate("--choice", "left", "--choice", "right")[0] in (b"left\n", b"right\n")
    assert "regex: a bracket is not closed" in generate("--regex", "[", status=1)[1]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ({"regex": "a", "choice": ["a"]}, "invalid_argument", "regex: a call takes only one of"),
        ({"choice": []}, "invalid_argument", "choice is empty"),
        ({"choice": [b"\xff"]}, "invalid_argument", "choice: item 0 is not valid UTF-8"),
        ({"choice": ["a" * 600_000] * 2}, "too_large", "choice: it has 1,200,002 bytes"),
        ({"regex": "("}, "invalid_argument", "regex: a group is not closed, at character 1"),
        ({"json_schema": 1}, "invalid_argument", "json_schema is .*, expected a map, or a string"),
        ({"json_schema": {"not": {}}}, "unsupported", "json_schema: not is not supported"),
        ({"json_schema": "false"}, "invalid_argument", "json_schema: no reply could satisfy it"),
        ({"regex": "XY", "logit_bias": [(Y, -np.inf)]}, "invalid_argument", "regex: no token can"),
    ],
)
def test_refusals(daemon, client, arguments, code, message):
    with pytest.raises(tensord.Error) as caught:
        client.call("generate", prompt="x", **arguments)

    assert caught.value.code == code and re.search(message, caught.value.message)
    wait_for_idle(daemon)


def test_a_model_with_no_tokenizer_is_refused(start_daemon, tmp_path):
    folder = make_checkpoint(tmp_path / "ids", tokenizer=None)
    refusal = pytest.raises(tensord.Error, match="regex: ids takes only token ids")
    with start_daemon("--model", folder).client() as client, refusal:
        client.generate([1], regex="a")


def mixed_calls():
    common = {"max_tokens": 100, "logit_bias": CLOSING[1:4], "top_logprobs": 2, "temperature": 2}
    kinds = [{"json_schema": SCHEMAS[name]} for name in ("Event", "long string", "matrix")]
    kinds += [{"regex": "([^q]{9}q)+", "repetition_penalty": 1.5}, {"ignore_eos": True}]
    return [common | kinds[n % 5] | {"prompt": [5] * (1 + 7 * n), "seed": n} for n in range(10)]


def test_late_masks_and_preemption_change_no_bit(checkpoint, start_daemon, faults, device):
    """On the CPU, the test build keeps two steps in flight, and runs some before their masks."""
    flags = ["--model", checkpoint, "--deterministic", "--threads", 1, "--speculate", "off"]
    alone = start_daemon(*flags)
    expected = [together(alone, "generate", [call])[0] for call in mixed_calls()]
    overlapping = faults.options | {"env": faults.env | {"TENSORD_OVERLAP": "1"}}
    crowded = start_daemon(*flags, "--kv-memory", "128KiB", "--step-tokens", 32, **overlapping)

    def outcome(reply):
        return [reply[key] for key in ("tokens", "logprobs", "top_logprobs", "finish_reason")]

    for _ in range(2):  # the second time, the prefix cache has what the first left
        replies = together(crowded, "generate", mixed_calls())
        assert list(map(outcome, replies)) == list(map(outcome, expected))
    with crowded.client() as client:
        before = client.info().stats
        reply = client.generate("x", regex="X{100}")
        steps = client.info().stats["steps"] - before["steps"]
    assert before["preemptions"] > 0 and reply.text == "X" * 100
    assert steps > 120 or device != "cpu"
