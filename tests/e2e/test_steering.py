"""A steering vector in generate, score and forward, against the float64 reference."""

import itertools

import numpy as np
import pytest

from tests.support.accuracy import assert_close, assert_close_with_rotation, random_ids
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.families import FLAGGED, decoder
from tests.support.kept import floats, packed, refusal, unpacked
from tests.support.load import state
from tests.support.reference import DecoderReference, Reference
from tests.support.stepping import queued_behind_a_step
from tests.support.together import together
from tests.support.wire import Wire, request

LAYERS = 2

# A GPU defers the norms of a small GPT-2, relays those of a Llama with a deep matrix, and streams
# that one's weights. Gemma's layers end with another op, and its width is padded.
MODELS = {
    "gpt2": {},
    "llama": FLAGGED["llama"],
    "gemma3": FLAGGED["gemma3"] | {"num_hidden_layers": LAYERS},
    "neox": FLAGGED["neox"],
    "deep": decoder("llama", 128, 4, 2, intermediate_size=4160),
    "wide": decoder("llama", 1024, 16, 8, intermediate_size=3072),
    "base": {"n_embd": 768, "n_head": 12},
}
ON_CPU = ["gpt2-f32", "llama-bf16", "llama-f32", "gemma3-f32", "neox-f32"]


class Model:
    def __init__(self, folder, config):
        self.folder = make_checkpoint(folder, config=config)
        self.plain = (DecoderReference if "model_type" in config else Reference)(self.folder)
        self.width = config.get("hidden_size") or config.get("n_embd", 128)

    def steering(self, index):
        """For the calls of a batch in turn: each layer, and then none."""
        layer = index % (LAYERS + 2)
        vector = floats(self.width, seed=index % 8)
        return {"layer": layer, "vector": packed(vector)} if layer <= LAYERS else None

    def reference(self, steering):
        if steering is None:
            return self.plain
        return self.plain.steered(steering["layer"], unpacked(steering["vector"]))


@pytest.fixture(
    scope="module", params=list(itertools.product(MODELS, ["f32", "bf16"])), ids="-".join
)
def case(request, device):
    if device == "cpu" and "-".join(request.param) not in ON_CPU:
        pytest.skip("only a GPU has other kernels for this")
    return request.param


@pytest.fixture(scope="module")
def model(case, tmp_path_factory):
    return Model(tmp_path_factory.mktemp("steering") / "model", MODELS[case[0]])


@pytest.fixture(scope="module")
def served(case, model, device):
    flags = ["--dtype", case[1], "--max-batch", 100, "--step-tokens", 1024, "--kv-memory", "1G"]
    with Daemon("--model", model.folder, *flags, device=device) as daemon:
        yield daemon


def expected_logprobs(model, calls, texts):
    """Calls that are eight apart have the same steering, and share a run of the reference."""
    found = [None] * len(calls)
    for first, call in enumerate(calls[:8]):
        found[first::8] = model.reference(call["steering"]).token_logprobs_of(texts[first::8])
    return found


# ---- Values ----


@pytest.mark.parametrize("count", [1, 12, 100])
def test_replies_that_share_steps_each_get_their_own(served, model, case, count):
    """Enough steps of one size for a GPU to capture them, and then as many with no vector."""
    common = {"max_tokens": 8, "logprobs": True, "ignore_eos": True}
    for steering_of in (lambda index: model.steering(index + 1), lambda index: None):
        calls = [
            {"prompt": random_ids(i, 2), "seed": i, "steering": steering_of(i), **common}
            for i in range(count)
        ]
        replies = together(served, "generate", calls)
        texts = [call["prompt"] + each["tokens"] for call, each in zip(calls, replies, strict=True)]
        expected = [values[1:] for values in expected_logprobs(model, calls, texts)]
        assert_close_with_rotation([each["logprobs"] for each in replies], expected, case[1])


@pytest.mark.parametrize("rows", [12, 100, 600])
def test_scores_that_share_a_step_each_get_their_own(served, model, case, rows):
    texts = [random_ids(i, rows // 4 + 1) for i in range(4)]
    calls = [{"prompt": ids, "steering": model.steering(i)} for i, ids in enumerate(texts)]
    got = [score["logprobs"][1:] for score in together(served, "score", calls)]
    assert_close_with_rotation(got, expected_logprobs(model, calls, texts), case[1])


@pytest.mark.parametrize("layer", range(LAYERS + 1))
def test_forward_shows_the_steered_states(served, model, case, layer):
    ids, steering = random_ids(layer, 40), model.steering(layer)
    reference = model.reference(steering)
    with served.client() as client:
        result = client.call(
            "forward", prompt=ids, layers=[0, 1, 2], logits="last", steering=steering
        )
    for got, wanted in zip(result["hidden_states"], reference.hidden_states(ids), strict=True):
        size = max(1, np.sqrt(np.mean(wanted**2)))
        assert_close(unpacked(got)[0] / size, wanted / size, case[1])
    assert_close(unpacked(result["logits"])[0, 0], reference.logits(ids)[-1], case[1])


# ---- The prefix cache and preemption ----

VECTOR = floats(128)
IDS = random_ids(0, 100)


def test_pages_are_shared_only_under_the_same_vector_and_layer(start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint, "--dtype", "f32")
    nudged = np.append(VECTOR[:-1], np.nextafter(VECTOR[-1], np.float32(9)))
    steerings = [None, (1, VECTOR), (0, VECTOR), (1, -VECTOR), (1, nudged)]
    with daemon.client() as client:
        for round, chosen in itertools.product(range(2), steerings):
            steering = chosen and {"layer": chosen[0], "vector": packed(chosen[1])}
            before = state(daemon)["cached_tokens"]
            score = client.call("score", context=IDS[:-3], prompt=IDS[-3:], steering=steering)
            assert state(daemon)["cached_tokens"] - before == 96 * round

            reference = Reference(tiny_checkpoint)
            expected = (reference.steered(*chosen) if chosen else reference).token_logprobs(IDS)
            assert_close(score["logprobs"], expected[-3:], "f32")


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_with_deterministic_a_preempted_call_gives_the_bits_that_it_has_alone(
    start_daemon, faults, tmp_path, dtype
):
    model = Model(tmp_path / "model", {})
    flags = ["--model", model.folder, "--dtype", dtype, "--deterministic"]
    page_bytes = 32 * 2 * 128 * LAYERS * (4 if dtype == "f32" else 2)
    tight = start_daemon(*flags, "--kv-memory", 8 * page_bytes, **faults.options)
    common = {"prompt": IDS[:33], "max_tokens": 70, "logprobs": True, "ignore_eos": True, "seed": 1}
    calls = [{"steering": model.steering(i), **common} for i in range(5)]
    with Wire(tight.address) as wire:
        with queued_behind_a_step(tight, faults, len(calls)):
            wire.send(*(request(id, "generate", **args) for id, args in enumerate(calls)))
        responses = wire.responses(len(calls))
    assert state(tight)["preemptions"] > 0

    roomy = start_daemon(*flags)
    alone = [together(roomy, "generate", [call])[0] for call in calls]
    assert [responses[id][1] for id in range(len(calls))] == alone
    assert len({tuple(reply["logprobs"]) for reply in alone}) == len(calls)


# ---- Arguments ----


@pytest.mark.parametrize(
    "steering",
    [
        {"layer": 1, "vector": [2.0, -1] * 64},
        {"layer": -2, "vector": [4, -2] * 64, "scale": 0.5},
        {"layer": 1, "vector": packed(np.float64([[[-2, 1] * 64]])), "scale": -1},
        {"layer": 1, "vector": packed(np.float16([2, -1] * 64))},
        {"layer": 1, "vector": {"dtype": "bf16", "shape": [128], "data": b"\0\x40\x80\xbf" * 64}},
    ],
)
def test_every_form_gives_the_same(client, tiny_checkpoint, steering):
    expected = Reference(tiny_checkpoint).steered(1, [2, -1] * 64).token_logprobs(IDS[:9])
    got = client.call("score", prompt=IDS[:9], steering=steering)["logprobs"][1:]
    assert_close(got, expected, "f32")


@pytest.mark.parametrize("method", ["generate", "score", "forward"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer": None}, "layer is missing"),
        ({"layer": 3}, "layer is 3; the hidden states of tiny are 0 to 2, or -3 to -1"),
        ({"layer": -4}, "layer is -4"),
        ({"layer": [1]}, "expected an integer"),
        ({"vector": None}, "vector is missing"),
        ({"vector": "kept"}, "expected a list of numbers or a tensor"),
        ({"vector": []}, "vector has 0 values, and the width of tiny is 128"),
        ({"vector": [1] * 768}, "vector has 768 values"),
        ({"vector": [1, "2"]}, "vector[1] is a string"),
        ({"vector": [0, float("nan")]}, "scale * vector[1] is nan"),
        ({"vector": packed(floats(2, 64))}, "vector: shape is [2, 64], expected one row"),
        ({"vector": packed(np.ones(128, np.int32))}, "expected a tensor of floats"),
        ({"scale": 1e20}, "is 1e+20, expected a number from -1e+15 to 1e+15"),
        ({"scale": "2"}, "expected a number"),
        ({"strength": 2}, "strength"),
    ],
)
def test_a_bad_one_is_refused(client, method, change, message):
    steering = {"layer": 1, "vector": [1.0] * 128} | change
    said = refusal("invalid_argument", client.call, method, prompt=[1, 2], steering=steering)
    assert "steering: " in said and message in said
