"""stop_token_ids, min_tokens, include_stop_str_in_output and skip_special_tokens."""

import numpy as np
import pytest

import tensord
from tests.support.bpe import ALPHABET, END_TOKEN, added_token
from tests.support.checkpoints import make_checkpoint
from tests.support.corpus import tensorctl
from tests.support.daemon import Daemon
from tests.support.http import HTTP, Http
from tests.support.relay import Relay
from tests.support.together import together

END, SPECIAL, ADDED, SILENT = 600, 601, 602, 603
IDS = {chr(byte): id for id, byte in enumerate(ALPHABET)} | {"$": END, "#": SPECIAL, "+": ADDED}
KEEP = {"include_stop_str_in_output": True}
SKIP, NO_SKIP = {"skip_special_tokens": True}, {"skip_special_tokens": False}


@pytest.fixture(scope="module")
def served(tmp_path_factory, device):
    def add_tokens(description):
        description["added_tokens"] += [
            added_token("<special>", SPECIAL, special=True),
            added_token("<added>", ADDED, special=False),
        ]

    folder = tmp_path_factory.mktemp("stops") / "model"
    make_checkpoint(folder, padding=3, edit_tokenizer=add_tokens)
    with Daemon("--model", folder, "--dtype", "f32", *HTTP, device=device) as daemon:
        yield daemon


def ids(letters):
    return [IDS[letter] for letter in letters]


def wishing(letters):
    """Arguments with which the model takes the first of these tokens that it may and has not."""
    biases = {id: 100.0 * (len(letters) - place) for place, id in enumerate(ids(letters))}
    return {
        "max_tokens": len(letters),
        "temperature": 0,
        "presence_penalty": 1e5,
        "logit_bias": biases,
    }


def stop_at(letters):
    return {"stop_token_ids": ids(letters)}


# What the model wishes for, the options; and the tokens, the text and the reason that result.
CASES = [
    ("abcd", stop_at("xc"), "abc", "ab", "stop"),
    ("abcd", stop_at("a"), "a", "", "stop"),
    ("abcd", stop_at("d"), "abcd", "abc", "stop"),
    ("abcd", stop_at(""), "abcd", "abcd", "length"),
    ("abcd", stop_at("c") | KEEP, "abc", "abc", "stop"),
    ("abcd", stop_at("c") | {"stop": "bx"}, "abc", "ab", "stop"),
    ("a$bc", stop_at("b") | {"ignore_eos": True}, "a$b", "a", "stop"),
    ("a$bc", stop_at("$") | {"ignore_eos": True}, "a$", "a", "stop"),
    ("a$bc", stop_at("$"), "a$", "a", "eos"),
    ("abcd", {"stop": "bc"} | KEEP, "abc", "abc", "stop"),
    ("a+bc", {"stop": ["dded", "<add", "<a"]} | KEEP, "a+", "a<a", "stop"),
    ("a$bc", KEEP, "a$", "a", "eos"),
    ("a$bc", NO_SKIP, "a$", "a", "eos"),
    ("a$bc", KEEP | NO_SKIP, "a$", "a" + END_TOKEN, "eos"),
    ("a#bc", stop_at("#") | KEEP, "a#", "a<special>", "stop"),
    ("a#bc", stop_at("#") | KEEP | SKIP, "a#", "a", "stop"),
    ("a#+$b", {"ignore_eos": True}, "a#+$b", "a<special><added>b", "length"),
    ("a#+$b", {"ignore_eos": True} | SKIP, "a#+$b", "a<added>b", "length"),
    ("a#+$b", {"ignore_eos": True} | NO_SKIP, "a#+$b", f"a<special><added>{END_TOKEN}b", "length"),
    ("a#bc", {"stop": "ab"} | SKIP, "a#b", "", "stop"),
    ("a#bc", {"stop": "special"} | SKIP, "a#bc", "abc", "length"),
    ("$abc", {"min_tokens": 0}, "$", "", "eos"),
    ("$abc", {"min_tokens": 1}, "a$", "a", "eos"),
    ("$abc", {"min_tokens": 3}, "abc$", "abc", "eos"),
    ("$abc", {"min_tokens": 3, "max_tokens": 3}, "abc", "abc", "length"),
    ("$abc", {"min_tokens": 2, "ignore_eos": True}, "ab$c", "abc", "length"),
    ("x$abc", stop_at("xx$") | {"min_tokens": 2}, "abx", "ab", "stop"),
    ("abcd", {"stop": "b", "min_tokens": 1}, "ab", "a", "stop"),
    ("abcd", {"stop": "b", "min_tokens": 2}, "abcd", "abcd", "length"),
    ("abcd", {"stop": "bc", "min_tokens": 2}, "abc", "a", "stop"),
    ("abcd", {"stop": ["abx", "b"], "min_tokens": 2}, "abcd", "abcd", "length"),
]


@pytest.mark.parametrize(("wish", "options", "tokens", "text", "reason"), CASES)
def test_a_reply_is_the_same_by_every_route(served, wish, options, tokens, text, reason):
    args = wishing(wish) | options
    with served.client() as client:
        stream = client.stream("The", **args)
        chunks = list(stream)
        for result in (client.generate("The", **args), stream.result):
            assert (result.tokens, result.text, result.finish_reason) == (ids(tokens), text, reason)
    assert "".join(chunk.text for chunk in chunks) == text
    assert [id for chunk in chunks for id in chunk.tokens] == ids(tokens)

    with Http(served) as web:
        args |= {"prompt": "The", "return_token_ids": True}
        whole = web.complete(**args).result["choices"]
        events = web.complete(**args, stream=True).events[:-1]
    for parts in (whole, [event["choices"][0] for event in events]):
        assert "".join(part["text"] for part in parts) == text
        assert [id for part in parts for id in part["token_ids"]] == ids(tokens)
        assert parts[-1]["finish_reason"] == reason.replace("eos", "stop")


@pytest.mark.parametrize(
    ("options", "offsets"), [({}, [3, 4, 13, 13]), (SKIP, [3, 4, 4, 4]), (NO_SKIP, [3, 4, 13, 26])]
)
def test_text_offsets_count_what_the_text_has(served, options, offsets):
    with Http(served) as web:
        reply = web.complete(
            prompt="The", logprobs=0, ignore_eos=True, **wishing("a#$b"), **options
        )
    assert reply.result["choices"][0]["logprobs"]["text_offset"] == offsets


@pytest.mark.parametrize("sampling", [{"temperature": 0}, {}, {"top_k": 2}, {"top_p": 0.5}])
def test_min_tokens_samples_as_a_ban_does_and_then_lifts_it(served, sampling):
    """No call here has another bias, so each goes back to the plain path after its minimum."""
    with served.client() as client:
        args = {"seed": 5, "logprobs": True, **sampling}
        stops = sorted({*client.generate("The", max_tokens=12, **args).tokens, *range(0, END, 3)})
        bans = dict.fromkeys([*stops, END], -np.inf)
        banned = client.generate("The", max_tokens=12, logit_bias=bans, **args)
    calls = [
        {"prompt": "The", "stop_token_ids": stops, "min_tokens": least, **args}
        for least in range(13)
    ]
    for least, result in enumerate(together(served, "generate", calls)):
        assert result["tokens"][:least] == banned.tokens[:least]
        assert result["logprobs"][:least] == pytest.approx(banned.logprobs[:least], abs=1e-4)
        assert result["finish_reason"] in ("stop", "eos")
        assert least < len(result["tokens"]) and not bans.keys() & result["tokens"][:-1]


def test_greedy_calls_without_logprobs_obey_min_tokens(served):
    with served.client() as client:
        (first,) = client.generate("The", max_tokens=1, temperature=0).tokens
        args = {"temperature": 0, "stop_token_ids": [first, SILENT], "max_tokens": 1}
        assert client.generate("The", **args).finish_reason == "stop"
        assert client.generate("The", **args, min_tokens=1).tokens != [first]


def test_the_most_biases_and_stop_tokens_fit_together(start_daemon, tmp_path):
    daemon = start_daemon(
        "--model", make_checkpoint(tmp_path, config={"vocab_size": 4400}, tokenizer=None)
    )
    bans = dict.fromkeys(range(4096), -np.inf)
    args = {"logit_bias": list(bans.items()), "stop_token_ids": list(range(4096, 4352))}
    calls = [{"prompt": [1], "min_tokens": 9, "max_tokens": 9, "seed": i, **args} for i in range(4)]
    for result in together(daemon, "generate", calls):
        assert len(result["tokens"]) == 9 and set(result["tokens"]) <= set(range(4352, 4399))


def test_a_stream_that_is_cut_keeps_its_options(style, served):
    args = wishing("x$abcdefghijklmnopqrstuvw#") | stop_at("x") | KEEP | {"min_tokens": 24}
    with Relay(served, [100]) as relay:
        stream = style.connect(relay.address).stream("The", **args, **SKIP)
        text = "".join(chunk.text for chunk in style.each(stream))
        assert relay.connections == 2
    assert text == style.result(stream).text == "abcdefghijklmnopqrstuvwx"


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("--min-tokens 3", "a<special>b"),
        ("--min-tokens 3 --skip-special-tokens", "ab"),
        (f"--min-tokens 2 --stop-token-ids 1,{IDS['a']}", "<special>b"),
        ("--no-skip-special-tokens --include-stop-str-in-output", END_TOKEN),
    ],
)
def test_tensorctl(served, flags, text):
    biases = [f"--logit-bias={id}={bias}" for id, bias in wishing("$a#b")["logit_bias"].items()]
    command = "generate", "The", "-t0", "--presence-penalty=1e5", *biases, *flags.split()
    assert tensorctl(served.address, *command)[0].decode() == text + "\n"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"stop_token_ids": [604]}, "stop_token_ids has token id 604; .* 0 to 603"),
        ({"stop_token_ids": [-1]}, r"stop_token_ids\[0\] has -1, expected a token id"),
        ({"stop_token_ids": [1] * 257}, "stop_token_ids has 257"),
        ({"min_tokens": -1}, "min_tokens is -1"),
        ({"min_tokens": 129}, "min_tokens is 129, but max_tokens is only 128"),
        ({"skip_special_tokens": 1}, "skip_special_tokens is 1, expected true or false"),
        (
            {
                "min_tokens": 1,
                "stop_token_ids": [ADDED, SPECIAL, 0],
                "logit_bias": dict.fromkeys(range(END), -np.inf),
            },
            "min_tokens leaves no token to sample",
        ),
    ],
)
def test_what_is_refused(served, args, message):
    with served.client() as client, pytest.raises(tensord.Error, match=message):
        client.generate("The", **args)
