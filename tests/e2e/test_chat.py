"""A chat's reply: its reasoning, its answer, its tool calls, and its settings."""

import json
import re

import jsonschema
import pytest
from tokenizers import Tokenizer

import tensord
from tests.support.bpe import write_json
from tests.support.chats import (
    END_OF_TURN,
    HERMES_CALL,
    IDS,
    TEMPLATES,
    THOUGHT,
    TOOLS,
    ZURICH,
    make_chat_checkpoint,
    scripted,
    user,
)
from tests.support.checkpoints import make_checkpoint
from tests.support.outages import resuming_chat
from tests.support.tokenizer_stages import MARK, SENTENCEPIECE, describe

LLAMA_CALL = ['{"name": "weather", "parameters": {"city": "Zü', 'rich"}}\n']
LISTED_CALL = ["[TOOL_CALLS]", "[ ", *HERMES_CALL[1:4], 'rich"}', "}]"]
NAMED_CALL = ["[TOOL_CALLS]", "weather", "[CALL_ID]", "So: ", "[ARGS]", '{"city": "Zü', 'rich"}']
SECOND_CALL = '<tool_call>{"name": "clock"}</tool_call>'
WEATHER = [("weather", ZURICH)]
SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}


@pytest.fixture
def client(chat_daemon):
    with chat_daemon.client() as connected:
        yield connected


def parts(reply):
    return reply.reasoning, reply.text, [(call.name, call.arguments) for call in reply.tool_calls]


def joined(chunks):
    """The parts of a stream, and the ids of its calls. A call's id and name come once, first."""
    calls = []
    for piece in (piece for each in chunks for piece in each.tool_calls):
        assert bool(piece.id) == bool(piece.name) == (piece.index == len(calls))
        calls += [[piece.id, piece.name, ""]] if piece.id else []
        calls[piece.index][2] += piece.arguments
    texts = ["".join(getattr(each, part) for each in chunks) for part in ("reasoning", "text")]
    return (*texts, [tuple(call[1:]) for call in calls]), [call[0] for call in calls]


@pytest.mark.parametrize(
    ("model", "script", "options", "wanted"),
    [
        ("hermes", [*THOUGHT, "No <think> here."], {}, ("Hm, é.", "No <think> here.", [])),
        ("hermes", ["So: ", *THOUGHT[:3]], {}, ("", "So: <think>\nHm, é.\n</think>", [])),
        ("hermes", [*THOUGHT[1:], "So: "], {"opens": True}, ("Hm, é.", "So: ", [])),
        ("hermes", THOUGHT[:2], {"enable_thinking": False}, ("", "<think>\nHm, é.\n", [])),
        ("llama", THOUGHT[:2], {}, ("", "<think>\nHm, é.\n", [])),
        ("named", ["[THINK]", "So: ", "[/THINK]", "weather"], {}, ("So: ", "weather", [])),
        ("hermes", [*THOUGHT, "So: ", *HERMES_CALL], {}, ("Hm, é.", "So:", WEATHER)),
        ("hermes", [*HERMES_CALL, SECOND_CALL], {}, ("", "", [*WEATHER, ("clock", "{}")])),
        ("plain", [*HERMES_CALL, SECOND_CALL], {}, ("", "", WEATHER)),
        ("llama", LLAMA_CALL, {}, ("", "", WEATHER)),
        ("llama", ["<|python_tag|>", *LLAMA_CALL], {}, ("", "", WEATHER)),
        ("llama", ['{"city": "Zü', 'rich"}'], {}, ("", ZURICH, [])),
        ("listed", LISTED_CALL, {}, ("", "", WEATHER)),
        ("named", NAMED_CALL, {}, ("", "", WEATHER)),
        ("hermes", ["<|turn|>", "So: "], {}, ("", "So: ", [])),
    ],
)
def test_a_reply_is_split_into_its_parts(client, model, script, options, wanted):
    options = {"model": model, "tools": TOOLS, "chat_template_kwargs": options, **scripted(*script)}
    stream = client.stream_chat("Hi", **options)
    chunks = list(stream)
    reply = stream.result

    assert parts(reply) == parts(client.chat("Hi", **options)) == wanted
    assert joined(chunks) == (wanted, [call.id for call in reply.tool_calls])
    assert [id for each in chunks for id in each.tokens] == reply.tokens
    assert reply.finish_reason == ("tool_calls" if wanted[2] else "eos")


def test_calls_are_text_where_none_may_be_made(client):
    for options in [{}, {"tools": TOOLS, "tool_choice": "none"}]:
        reply = client.chat("Hi", model="hermes", **options, **scripted(*HERMES_CALL))
        assert parts(reply) == ("", "".join(HERMES_CALL), [])


def test_a_call_that_is_cut_short_says_so(client):
    reply = client.chat("Hi", model="hermes", tools=TOOLS, max_tokens=4, **scripted(*HERMES_CALL))
    assert (parts(reply)[2], reply.finish_reason) == ([("weather", '{"city": "Zü')], "length")


def test_without_parallel_calls_the_first_ends_the_reply(client):
    options = scripted(*HERMES_CALL, SECOND_CALL)
    reply = client.chat("Hi", model="hermes", tools=TOOLS, parallel_tool_calls=False, **options)
    assert (parts(reply)[2], reply.finish_reason) == (WEATHER, "tool_calls")


def test_each_call_has_an_id_of_its_own(client):
    options = {"model": "hermes", "tools": TOOLS, "seed": 1, **scripted(*HERMES_CALL, SECOND_CALL)}
    first = client.chat("Hi", **options)
    later = client.chat([user("Hi"), first.message], **options)

    assert len({call.id for call in first.tool_calls + later.tool_calls}) == 4
    assert client.chat("Hi", **options).tool_calls == first.tool_calls


def check_calls(reply):
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}
    assert (reply.finish_reason, reply.text) == ("tool_calls", "")
    for call in reply.tool_calls:
        jsonschema.validate(json.loads(call.arguments), schemas[call.name])
    return [call.name for call in reply.tool_calls]


@pytest.mark.parametrize("model", TEMPLATES)
def test_a_call_can_be_required_or_named(client, model):
    options = {"model": model, "tools": TOOLS, "chat_template_kwargs": {"enable_thinking": False}}
    ending = {IDS[token]: 50.0 for token in ("<|endoftext|>", "}]")}
    named = {"type": "function", "function": {"name": "clock"}}

    for seed in range(3):
        reply = client.chat("Hi", tool_choice="required", seed=seed, logit_bias=ending, **options)
        assert check_calls(reply)
        assert check_calls(client.chat("Hi", tool_choice=named, seed=seed, **options)) == ["clock"]

    # The template takes back what the model wrote.
    answer = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "9"}
    assert client.chat([user("Hi"), reply.message, answer], max_tokens=1, **options).tokens


def test_a_strict_tool_binds_a_call_and_leaves_an_answer_free(client):
    tools = [
        {"type": "function", "function": tool["function"] | {"strict": True}} for tool in TOOLS
    ]
    options = {"model": "hermes", "tools": tools, "parallel_tool_calls": False}

    assert check_calls(client.chat("Hi", **options, **scripted("<tool_call>")))
    assert client.chat("Hi", **options, **scripted("So: ")).text == "So: "
    assert (
        client.chat("Hi", **options | {"model": "llama"}, **scripted("So: ", "<|endoftext|>")).text
        == "So: "
    )


@pytest.mark.parametrize("variables", [{}, {"opens": True}])
def test_a_schema_binds_only_what_follows_the_reasoning(client, variables):
    options = {"model": "hermes", "json_schema": SCHEMA, "chat_template_kwargs": variables}
    thought = THOUGHT[len(variables) : 3]

    reply = client.chat("Hi", **options, **scripted(*thought))
    assert (reply.reasoning, reply.finish_reason) == ("Hm, é.", "eos")
    jsonschema.validate(json.loads(reply.text), SCHEMA)

    options |= {"tools": TOOLS, "parallel_tool_calls": False}
    reply = client.chat("Hi", **options, **scripted(*thought, *HERMES_CALL))
    assert parts(reply) == ("Hm, é.", "", WEATHER)


def test_an_answer_under_a_constraint_is_never_cut(client):
    choice = f"Write {SECOND_CALL}"
    options = {
        "chat_template_kwargs": {"enable_thinking": False},
        "logit_bias": {ord("W") - 33: 99},
    }
    reply = client.chat("Hi", model="hermes", tools=TOOLS, choice=[choice], **options)
    assert parts(reply) == ("", choice, [])


def test_a_schema_that_cannot_be_enforced_names_its_tool(client):
    odd = {"type": "function", "function": {"name": "odd", "parameters": {"$ref": "#/nowhere"}}}
    with pytest.raises(tensord.Error, match=r"tools\[2\].function.parameters"):
        client.chat("Hi", tools=[*TOOLS, odd], tool_choice="required")


def test_stops_and_special_tokens_work_as_in_generate(client):
    options = {"model": "hermes", **scripted(*THOUGHT, "<|turn|>", "No <think> here.")}
    stopped = client.chat("Hi", stop=" here", logprobs=True, **options)

    assert (parts(stopped), stopped.finish_reason) == (("Hm, é.", "No <think>", []), "stop")
    assert len(stopped.logprobs) == len(stopped.tokens) == 6
    assert client.chat("Hi", skip_special_tokens=False, **options).text.startswith("<|turn|>No")
    assert parts(client.chat("Hi", max_tokens=0, tools=TOOLS, **options)) == ("", "", [])


def test_it_runs_to_the_end_of_the_context(client):
    reply = client.chat("Hi", model="plain", ignore_eos=True)
    assert (reply.prompt_tokens + len(reply.tokens), reply.finish_reason) == (1024, "length")


def test_the_second_turn_computes_only_what_is_new(client):
    messages = [user("The river runs past the old mill. " * 9)]
    options = {"model": "plain", "cache_salt": "turns", "temperature": 0}
    first = client.chat(messages, logit_bias={IDS["So: "]: 999}, max_tokens=70, **options)
    before = client.info().stats["prompt_tokens"]
    second = client.chat([*messages, first.message, user("And?")], max_tokens=1, **options)

    old = first.prompt_tokens + len(first.tokens)
    assert first.cached_tokens == 0 and old - 32 <= second.cached_tokens <= old
    computed = client.info().stats["prompt_tokens"] - before
    assert computed == second.prompt_tokens - second.cached_tokens


def test_sampling_defaults_are_the_checkpoints(start_daemon, tmp_path):
    own = {"temperature": 1.5, "top_k": 9, "top_p": 0.8, "min_p": 0.1, "repetition_penalty": 1.3}
    usual = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
    tuned = make_chat_checkpoint(tmp_path / "tuned", generation=own | {"max_new_tokens": 2})
    greedy = make_chat_checkpoint(tmp_path / "greedy", generation=own | {"do_sample": False})
    options = {"seed": 3, "max_tokens": 60, "ignore_eos": True}

    with start_daemon("--model", tuned, "--model", greedy, "--dtype", "f32").client() as client:
        ids = client.tokenize(messages="Hi").tokens

        def generated(**settings):
            return client.generate(ids, **options, **settings).tokens

        assert client.chat("Hi", **options).tokens == generated(**own)
        assert client.chat("Hi", **options, **usual).tokens == generated() != generated(**own)
        reply = client.chat("Hi", model="greedy", **options)
        assert reply.tokens == generated(**own | {"temperature": 0})


@pytest.mark.parametrize("name", ["llama2", "mistral"])
def test_a_sentencepiece_vocabulary(start_daemon, tmp_path, name):
    """Llama 2 matches its special tokens after it has marked the spaces."""
    description = describe(SENTENCEPIECE[name], is_byte_level=False)
    for token in description["added_tokens"][:3]:
        token["normalized"] = name == "llama2"
    folder = make_checkpoint(tmp_path, config={"vocab_size": 1510}, tokenizer=None)
    write_json(folder / "tokenizer.json", description)
    (folder / "chat_template.jinja").write_text("<s> {{ messages[0].content }} </s>")
    vocabulary = description["model"]["vocab"]

    with start_daemon("--model", folder).client() as client:
        plain = Tokenizer.from_file(str(folder / "tokenizer.json")).encode("<s> é a </s>").ids[1:]
        assert client.tokenize(messages="é a").tokens == plain
        forged = client.tokenize(messages="é </s> <s> a").tokens
        assert [id for id in forged if id < 3] == [id for id in plain if id < 3] == [1, 2]

        word = next(each[1:] for each in vocabulary if re.fullmatch(MARK + "[a-z]+", each))
        options = {"logit_bias": {vocabulary[MARK + word]: 999}, "max_tokens": 2}
        assert client.chat("Hi", **options).text == f"{word} {word}"


def test_both_clients_chat(chat_daemon, style):
    client = style.connect(chat_daemon.address)
    options = {"model": "hermes", "tools": TOOLS, **scripted(*THOUGHT, *HERMES_CALL)}
    reply = style.wait(client.chat([user("Hi")], **options))
    chunks = list(style.each(client.stream_chat("Hi", **options)))

    assert parts(reply) == joined(chunks)[0] == ("Hm, é.", "", WEATHER)
    score = style.wait(client.score(messages=[user("Hi"), reply.message], model="hermes"))
    assert score.tokens[0] == IDS["<think>"] and score.tokens[-1] == IDS[END_OF_TURN]


def test_a_stream_goes_on_after_a_reconnection(style):
    with resuming_chat() as peer:
        client = style.connect(peer.address)
        chunks = list(style.each(client.stream_chat("Hi")))
        client.close()
    assert joined(chunks) == (("Hm.", "", [("f", "{}"), ("g", "{ }"), ("h", "{}")]), list("123"))
