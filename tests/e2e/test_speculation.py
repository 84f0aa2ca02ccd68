"""Drafts change how many tokens a step gives, and nothing else."""

import re

import pytest

from tests.support.bpe import ALPHABET
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.faults import Faults
from tests.support.http import HTTP, Http
from tests.support.together import together

IDS = {chr(byte): id for id, byte in enumerate(ALPHABET)}
CONTEXT = 256


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speculation") / "model"
    make_checkpoint(folder, config={"n_embd": 64, "n_head": 1, "n_layer": 1})
    return ["--model", folder, "--deterministic", "--threads", 2]


@pytest.fixture(scope="module")
def plain(flags, device):
    with Daemon(*flags, "--speculate", "off", "--prefix-cache", "off", device=device) as running:
        yield running


@pytest.fixture(scope="module", params=["as the device is", "overlapping"])
def drafting(request, flags, device):
    """On the CPU, the test build keeps two steps in flight as a GPU does."""
    if request.param == "overlapping" and device != "cpu":
        pytest.skip("a GPU's own steps overlap")
    with Faults() as faults:
        options = faults.options | {"env": faults.env | {"TENSORD_OVERLAP": "1"}}
        options = options if request.param == "overlapping" else {}
        with Daemon(*flags, *HTTP, "--kv-memory", "128KiB", device=device, **options) as running:
            yield running


def stats(daemon):
    with daemon.client() as client:
        return client.info().stats


def favouring(**chances):
    """A reply of these letters alone. With one far ahead, most drafts are right."""
    biases = [(IDS[letter], 1e6 + 1e4 * lead) for letter, lead in chances.items()]
    return {"logit_bias": biases, "temperature": 1e4, "max_tokens": 150, "top_logprobs": 2}


MOSTLY_A = favouring(a=3, b=0)
CALLS = {
    "always right": favouring(a=0),
    "often right": MOSTLY_A,
    "filters": favouring(a=3, b=0.5, c=0, d=-1) | {"top_k": 3, "top_p": 0.95},
    "penalties": MOSTLY_A | {"frequency_penalty": 150, "repetition_penalty": 1.001},
    "a stop string": MOSTLY_A | {"stop": "a" * 21},
    "a stop token": MOSTLY_A | {"stop_token_ids": [IDS["b"]], "min_tokens": 45},
    "an end token": favouring(a=0)
    | {"logit_bias": [(IDS["a"], 1e6), (600, 2e6)], "min_tokens": 37},
    "max_tokens": favouring(a=0) | {"max_tokens": 29},
    "the context": favouring(a=0) | {"prompt": [IDS["a"]] * (CONTEXT - 45)},
    "a regex": favouring(a=3, b=0, c=0) | {"regex": "([ab]{19}c){4}"},
    "a schema": favouring(a=0)
    | {"json_schema": {"type": "array", "items": {"const": "aaaa"}, "minItems": 9}},
    "a stream": MOSTLY_A | {"stream": True},
    "steering": MOSTLY_A | {"steering": {"layer": 0, "vector": [1, -1] * 32}},
}


def outcome(reply):
    return [reply[key] for key in ("tokens", "text", "finish_reason", "logprobs", "top_logprobs")]


@pytest.mark.parametrize("name", CALLS)
def test_drafts_change_no_bit(plain, drafting, name):
    before = stats(drafting)
    for seed in range(3):
        call = {"prompt": "Say it", "seed": seed} | CALLS[name]
        (expected,), (reply,) = (together(each, "generate", [call]) for each in (plain, drafting))
        assert outcome(reply) == outcome(expected)
    assert stats(drafting)["accepted_drafts"] > before["accepted_drafts"]


def test_nor_do_they_in_a_crowd_that_is_preempted(plain, drafting):
    calls = [{"prompt": "Say it", "seed": 7} | call for call in CALLS.values()]
    before = stats(drafting)
    for group in (calls, calls[:3], calls[-4:-1]):
        replies, expected = (together(each, "generate", group) for each in (drafting, plain))
        assert list(map(outcome, replies)) == list(map(outcome, expected))

    after = stats(drafting)
    assert after["preemptions"] > before["preemptions"]
    assert after["accepted_drafts"] > before["accepted_drafts"]


def test_the_prefix_cache_keeps_no_wrong_draft(plain, drafting):
    """The stop token ends each reply in place of a draft, in the last run of a page."""
    for length in range(59, 64):
        call = favouring(a=0, b=50) | {"prompt": [1, length], "min_tokens": length - 2}
        (reply,) = together(drafting, "generate", [call | {"stop_token_ids": [IDS["b"]]}])
        for rest in ([IDS["a"]] * 9, [IDS["b"]] + [IDS["a"]] * 8):
            sequel = {"prompt": [1, length, *reply["tokens"][:-1], *rest], "seed": 0} | MOSTLY_A
            found, expected = (together(each, "generate", [sequel]) for each in (drafting, plain))
            assert outcome(found[0]) == outcome(expected[0])


def spent(daemon, call):
    before = stats(daemon)
    together(daemon, "generate", [{"prompt": "Say it", "seed": 0} | call])
    return {key: count - before[key] for key, count in stats(daemon).items() if key != "errors"}


def test_a_repetition_takes_few_steps_unless_speculation_is_off(plain, drafting):
    on, off = (spent(daemon, CALLS["always right"]) for daemon in (drafting, plain))

    assert on["generated_tokens"] == off["generated_tokens"] == off["steps"] == 150
    assert on["steps"] == 150 - on["accepted_drafts"] < 40
    assert on["drafted_tokens"] == on["accepted_drafts"] and off["drafted_tokens"] == 0


def test_it_backs_off_where_guesses_fail(drafting):
    """Four letters at random repeat every short passage, and then go on otherwise."""
    noise = favouring(a=0, b=0, c=0, d=0) | {"max_tokens": 240}
    assert spent(drafting, noise)["drafted_tokens"] < 12


def test_the_metrics_give_the_acceptance(drafting):
    spent(drafting, MOSTLY_A)
    counts = stats(drafting)
    with Http(drafting) as web:
        text = web.get("/metrics").body.decode()

    assert 0 < counts["accepted_drafts"] < counts["drafted_tokens"]
    for name in ("drafted_tokens", "accepted_drafts"):
        assert re.search(rf"^tensord_{name}_total{{.*}} {counts[name]}$", text, re.MULTILINE)
