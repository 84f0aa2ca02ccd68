"""A call whose logits are not finite fails, says why, and spoils no other."""

import numpy as np
import pytest

import tensord
from tests.support.checkpoints import make_checkpoint
from tests.support.http import HTTP, Http
from tests.support.wire import Wire, request

DTYPES = ["f32", "f16", "bf16"]
SETTINGS = [
    {"temperature": 0},
    {"top_k": 5, "top_p": 0.5},
    {"repetition_penalty": 2},
    {"top_logprobs": 2},
]


def overflow_late_positions(tensors):
    tensors["wpe.weight"][60:] = [-3e38] + [3e38] * 127  # centring this overflows


def overflow_a_few_logits(tensors):
    tensors["ln_f.bias"][:2] = 1e35
    tensors["lm_head.weight"][:, :2] = 0
    tensors["lm_head.weight"][[3, 400], :2] = 6e4


def answers(daemon, calls):
    with Wire(daemon.address) as wire:
        wire.send(*(request(id, method, **args) for id, (method, args) in enumerate(calls)))
        responses = wire.responses(len(calls))
    return [responses[id] for id in range(len(calls))]


def assert_overflow(error, dtype):
    assert error["code"] == "unsupported"
    assert f"activations overflow {dtype}" in error["message"]
    assert ("--dtype bf16" in error["message"]) == (dtype == "f16")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("copies", [1, 40])
def test_a_call_that_overflows_fails_alone(start_daemon, tmp_path, dtype, copies):
    folder = make_checkpoint(tmp_path / "model", tied=False, edit_tensors=overflow_late_positions)
    daemon = start_daemon("--model", folder, "--dtype", dtype)
    clean = {"prompt": [1, 2, 3], "max_tokens": 40, "logprobs": True, "ignore_eos": True}
    late = {"prompt": [7] * 55, "max_tokens": 40, "ignore_eos": True}
    spoiled = [("generate", late | settings) for settings in SETTINGS]
    spoiled += [
        ("score", {"prompt": [7] * 200}),
        ("score", {"prompt": [7] * 99, "top_logprobs": 1}),
    ]

    # The second round gets the pages that the first left full of NaN.
    for _ in range(2):
        *failed, (error, reply) = answers(daemon, [*spoiled * copies, ("generate", clean)])
        assert error is None
        assert np.isfinite(reply["logprobs"]).all()
        for error, _ in failed:
            assert_overflow(error, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_few_logits_that_overflow_are_enough(start_daemon, tmp_path, dtype):
    folder = make_checkpoint(tmp_path / "model", tied=False, edit_tensors=overflow_a_few_logits)
    daemon = start_daemon("--model", folder, "--dtype", dtype)
    calls = [("generate", {"prompt": [1], "max_tokens": 1} | settings) for settings in SETTINGS]
    calls += [("score", {"prompt": [1, 2]}), ("forward", {"prompt": [1], "logits": "last"})]
    for error, _ in answers(daemon, calls):
        assert_overflow(error, dtype)


def test_so_are_finite_logits_too_far_apart_for_a_log_probability(start_daemon, tmp_path):
    def spread_logits(tensors):
        tensors["ln_f.bias"][0] = 1e34
        tensors["lm_head.weight"][:, 0] = -2e4
        tensors["lm_head.weight"][3, 0] = 2e4

    folder = make_checkpoint(tmp_path / "model", tied=False, edit_tensors=spread_logits)
    daemon = start_daemon("--model", folder, "--dtype", "f32")
    greedy = {"prompt": [1], "max_tokens": 1, "temperature": 0}
    calls = [
        ("generate", greedy | {"top_logprobs": 1}),
        ("generate", greedy | {"top_logprobs": 2}),
        ("generate", greedy | {"logprobs": True, "logit_bias": [(3, -np.inf)]}),
        ("score", {"prompt": [1, 3], "top_logprobs": 2}),
        ("score", {"prompt": [1, 2]}),
    ]
    (_, best), *failed = answers(daemon, calls)
    assert best["top_logprobs"] == [[[3, 0.0]]]
    for error, _ in failed:
        assert_overflow(error, "f32")


def test_a_banned_token_keeps_its_own_log_probability(client):
    args = {"max_tokens": 1, "temperature": 0, "top_logprobs": 3}
    (top,) = client.generate([1], **args).top_logprobs
    banned = client.generate([1], logit_bias={top[0][0]: -np.inf}, **args)
    assert banned.tokens == [top[1][0]]
    np.testing.assert_allclose(banned.top_logprobs[0], top, atol=1e-4)


def test_forward_and_http_fail_too(start_daemon, tmp_path):
    folder = make_checkpoint(tmp_path / "model", edit_tensors=overflow_late_positions)
    daemon = start_daemon("--model", folder, "--dtype", "f32", *HTTP)
    with daemon.client() as client:
        with pytest.raises(tensord.Error, match=r"forward: .*activations overflow f32"):
            client.call("forward", prompt=[7] * 70, layers=[1])
        assert client.call("forward", prompt=[7] * 50, layers=[1])["hidden_states"]
    with Http(daemon) as web:
        response = web.post("/v1/completions", {"prompt": [7] * 70, "echo": True, "logprobs": 1})
    assert response.status == 400
    assert b"activations overflow f32" in response.body
