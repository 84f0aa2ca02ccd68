"""forward: a model's hidden states and logits, returned or kept."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.kept import Kept, floats, refusal, unpacked
from tests.support.load import state
from tests.support.reference import Reference, log_softmax
from tests.support.tensor_wire import TensorWire, span
from tests.support.wire import request

MODELS = {
    "plain": {"config": {"n_layer": 4}},
    # Its sizes are padded on the device, and its head and final norm are its own.
    "odd": {
        "tied": False,
        "config": {
            "n_layer": 3,
            "n_embd": 75,
            "n_head": 3,
            "n_inner": 101,
            "activation_function": "silu",
            "layer_norm_epsilon": 0.01,
            "scale_attn_by_inverse_layer_idx": True,
        },
    },
}

# As in test_blocks.py: the most that rounding moves a value, and more for f32's long sums.
UNIT = {"f32": 10 * 2.0**-24, "f16": 2.0**-11, "bf16": 2.0**-8}

IDS = np.random.default_rng(0).integers(601, size=256).tolist()


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("forward")
    return {name: make_checkpoint(root / name, **options) for name, options in MODELS.items()}


@pytest.fixture(scope="module", params=UNIT)
def dtype(request):
    return request.param


@pytest.fixture(scope="module")
def served(folders, dtype, device):
    models = [word for folder in folders.values() for word in ("--model", folder)]
    with Daemon(*models, "--dtype", dtype, device=device) as daemon, daemon.client() as client:
        yield client


def forward(client, prompt, **args):
    """The states and the logits, as arrays."""
    result = client.call("forward", prompt=prompt, **args)
    logits = result["logits"] and unpacked(result["logits"])
    return [unpacked(tensor) for tensor in result["hidden_states"]], logits


def assert_close(got, expected, dtype):
    assert (got.dtype, got.shape) == (np.float32, (1, *np.shape(expected)))
    errors = np.abs(got[0] - expected)
    assert errors.max() < 100 * UNIT[dtype]
    assert errors.mean() < 20 * UNIT[dtype]


# ---- Values ----


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("length", [1, 7, 131, 256])
def test_states_and_logits_match_the_reference(served, folders, dtype, name, length):
    reference, ids = Reference(folders[name]), IDS[:length]
    expected = reference.hidden_states(ids)

    states, logits = forward(served, ids, model=name, layers=range(len(expected)), logits="all")
    for got, wanted in zip(states, expected, strict=True):
        assert_close(got, wanted, dtype)
    assert_close(logits, reference.logits(ids), dtype)

    states, logits = forward(served, ids, model=name, logits="last")
    assert_close(states[0], expected[-1], dtype)
    assert_close(logits, reference.logits(ids)[-1:], dtype)


@pytest.mark.parametrize("name", MODELS)
def test_logits_agree_with_score(served, dtype, name):
    _, logits = forward(served, IDS, model=name, layers=[], logits="all")
    logprobs = log_softmax(logits)[:, np.arange(len(IDS) - 1), IDS[1:]]
    assert_close(logprobs, served.score(IDS, model=name).logprobs[1:], dtype)


@pytest.mark.parametrize("layers", [None, [], 1, [-3], [2, 0, -1, 0, -2]])
def test_layers_index_as_a_python_list_does(client, layers):
    every, _ = forward(client, IDS[:9], layers=[0, 1, 2])
    states, logits = forward(client, IDS[:9], layers=layers)
    wanted = [-1] if layers is None else np.array(layers, int, ndmin=1)
    assert logits is None
    for got, layer in zip(states, wanted, strict=True):
        assert_array_equal(got, every[layer])


@pytest.mark.parametrize("special", [True, False])
def test_a_text_runs_as_its_tokens_do(client, special):
    text = "Café au lait<|endoftext|>and more"
    ids = client.tokenize(text, special=special).tokens
    assert_array_equal(forward(client, text, special=special)[0], forward(client, ids)[0])


def test_it_stops_after_the_last_layer_needed(start_daemon, tmp_path):
    # A layer's workspace, and only that, is larger than the quota.
    folder = make_checkpoint(tmp_path / "wide", config={"n_inner": 8192})
    with start_daemon("--model", folder, "--max-tensor-memory", "2MiB").client() as client:
        assert forward(client, IDS, layers=[0])[0][0].shape == (1, 256, 128)
        message = refusal("out_of_memory", forward, client, IDS, layers=[1], keep=["h"])
        assert message.startswith("forward: ")
        assert refusal("out_of_memory", Kept(client).get, "h") == message
        assert Kept(client).device()["tensor_memory_used"] == 0


# ---- As a tensor call ----


def test_kept_results_feed_ops(client):
    kept = Kept(client)
    (first, last), logits = forward(client, IDS[:20], layers=[0, -1], logits="last")

    calls = [
        client.submit(
            "forward", prompt=IDS[:20], layers=[0, -1], logits="last", keep=[None, "h", "z"]
        ),
        client.submit("op", op="mean", inputs=["h"], attrs={"axis": 1}),
        client.submit("op", op="argmax", inputs=["z"]),
    ]
    result, mean, best = (call.result() for call in calls)
    assert_array_equal(unpacked(result["hidden_states"][0]), first)
    assert result["hidden_states"][1] == {"dtype": "f32", "shape": [1, 20, 128]}
    assert result["logits"] == {"dtype": "f32", "shape": [1, 1, 601]}
    assert_allclose(unpacked(mean["outputs"][0]), last.mean(1), atol=1e-5)
    assert unpacked(best["outputs"][0]) == logits.argmax()
    assert_array_equal(kept.get("h"), last)


def test_results_go_into_shared_memory(daemon, client):
    (expected,), logits = forward(client, IDS[:5], logits="all")
    with TensorWire(daemon.address) as wire:
        view = wire.share(1 << 20)
        result = wire.call("forward", prompt=IDS[:5], logits="all", into=[None, span(64, 1 << 19)])
        assert_array_equal(unpacked(result["hidden_states"][0]), expected)
        assert result["logits"]["data"] == span(64, logits.nbytes)
        assert view[64 : 64 + logits.nbytes] == logits.tobytes()


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        ({"prompt": None}, "invalid_argument", "prompt"),
        ({"prompt": ""}, "invalid_argument", "prompt is empty"),
        ({"prompt": []}, "invalid_argument", "prompt is empty"),
        ({"prompt": [1, 601]}, "invalid_argument", "token id 601 at index 1"),
        ({"prompt": b"\xff"}, "invalid_argument", "not valid UTF-8"),
        ({"prompt": [1] * 257}, "too_large", "prompt has 257 tokens; tiny holds 256"),
        ({"prompt": "<|endoftext|>" * 1300}, "too_large", "has 1,300 tokens; tiny holds 256"),
        ({"prompt": "a " * 500_000}, "too_large", "1,000,000 bytes, and the limit is 262,144"),
        ({"layers": [3]}, "invalid_argument", "layers[0] is 3; the hidden states of tiny are 0 to"),
        ({"layers": [0, -4]}, "invalid_argument", "layers[1] is -4"),
        ({"layers": [0.5]}, "invalid_argument", "layers[0] has 0.5"),
        ({"layers": "all"}, "invalid_argument", "expected a list of integers"),
        ({"logits": "some"}, "invalid_argument", "expected 'none' or 'last' or 'all'"),
        ({"logits": "last"}, "invalid_argument", "keep has length 1, expected 2"),
        ({"layers": [0, 1], "keep": ["h", "h"]}, "invalid_argument", "'h' twice"),
        ({"model": "huge"}, "not_found", "huge"),
    ],
)
def test_a_refusal_marks_its_names_and_loses_nothing(client, args, code, message):
    kept = Kept(client)
    kept.put("h", floats(3))

    said = refusal(code, client.call, "forward", **{"prompt": [1], "keep": ["h"], **args})
    assert said.startswith("forward: ") and message in said
    assert refusal(code, kept.op, "neg", "h") == said
    client.call("restore", names=["h"])
    assert_array_equal(kept.get("h"), floats(3))


def test_a_model_without_a_tokenizer_takes_only_ids(start_daemon, tmp_path):
    folder = make_checkpoint(tmp_path / "mute", tokenizer=None)
    with start_daemon("--model", folder).client() as client:
        assert "takes only token ids" in refusal("unsupported", forward, client, "text")
        assert forward(client, [1, 2])[0][0].shape == (1, 2, 128)


def test_what_a_message_cannot_hold_can_be_kept(start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint, "--max-message-size", "300KiB")
    with daemon.client() as client:
        assert "(max_message_size)" in refusal("too_large", forward, client, IDS, logits="all")
        forward(client, IDS, logits="all", keep=[None, "z"])
        assert client.call("get", name="z", length=0)["shape"] == [1, 256, 601]


def test_only_what_is_kept_stays_in_memory(start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint, "--max-connection-tensor-memory", "16MiB")
    with daemon.client() as client:
        message = refusal("out_of_memory", forward, client, IDS, layers=[0] * 200)
        assert "(max_connection_tensor_memory)" in message
        forward(client, IDS, logits="all", keep=["h", None])
        assert state(daemon)["tensor_memory_used"] == 256 * 128 * 4


def test_a_cancelled_call_marks_its_names(daemon):
    with TensorWire(daemon.address) as wire:
        owed = wire.pause(daemon)
        wire.send(request(5001, "forward", prompt="text", keep=["h"]))
        wire.send(request(5002, "cancel", id=5001))
        error, _ = wire.responses(owed + 2)[5001]
        assert error["code"] == "cancelled"
        wire.failure("cancelled", "get", name="h")


def test_connections_that_take_turns_get_their_own_results(daemon, client):
    prompts = [IDS[start:] for start in range(4)]
    with daemon.client() as other:
        calls = [
            each.submit("forward", prompt=prompt)
            for prompt, each in zip(prompts, [client, other] * 2, strict=True)
        ]
        results = [unpacked(call.result()["hidden_states"][0]) for call in calls]
    for prompt, got in zip(prompts, results, strict=True):
        # Calls that wait together run as a batch, which changes the last bits.
        assert_allclose(got, forward(client, prompt)[0][0], atol=1e-5)


def test_describe_lists_it(client):
    method = next(each for each in client.describe()["methods"] if each["name"] == "forward")
    params = {param["name"]: param for param in method["params"]}
    assert {"model", "prompt", "layers", "logits", "special", "keep", "into"} <= set(params)
    assert params["logits"]["choices"] == ["none", "last", "all"]
