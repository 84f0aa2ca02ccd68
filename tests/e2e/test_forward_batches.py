"""forward with several prompts, and its attention weights, against the float64 reference."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.accuracy import ROUNDING, assert_close_with_rotation, random_ids
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.families import FLAGGED
from tests.support.kept import Kept, floats, packed, refusal, unpacked
from tests.support.reference import DecoderReference, Reference

LONG = {"max_position_embeddings": 700}

# Between them they have heads that are grouped, padded, rotated and normed, and a window.
MODELS = {
    "gpt2": {"n_positions": 700},
    "llama": FLAGGED["llama3"] | LONG,
    "qwen3": FLAGGED["qwen3_typed"] | LONG,
}
ON_CPU = ["gpt2-f32", "llama-bf16", "qwen3-f32"]

# A step of a pass has up to 512 rows on the CPU, and 256 sequences on a GPU.
LENGTHS = {
    "one": [1],
    "equal": [4, 4, 4],
    "mixed": [33, 1, 66, 66, 32],
    "past_a_step": [5, 600, 70],
    "many": [1 + i % 3 for i in range(270)],
}


@pytest.fixture(
    scope="module", params=list(itertools.product(MODELS, ["f32", "bf16"])), ids="-".join
)
def case(request, device):
    if device == "cpu" and "-".join(request.param) not in ON_CPU:
        pytest.skip("only a GPU has other kernels for this")
    return request.param


@pytest.fixture(scope="module")
def folder(case, tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("batches") / "model", config=MODELS[case[0]])


@pytest.fixture(scope="module")
def reference(case, folder):
    return (Reference if case[0] == "gpt2" else DecoderReference)(folder)


@pytest.fixture(scope="module")
def served(case, folder, device):
    flags = ["--model", folder, "--dtype", case[1], "--max-message-size", "128MiB"]
    with Daemon(*flags, device=device) as daemon, daemon.client() as client:
        yield client


def unpadded(tensor, lengths):
    """The prompts' own rows. All the others are zeros."""
    array = unpacked(tensor)
    is_own = np.arange(max(lengths)) < np.array(lengths)[:, None]
    assert array.shape[:2] == is_own.shape and not array[~is_own].any()
    return array[is_own]


@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
def test_each_prompt_gets_its_own_states_and_logits(served, reference, case, lengths):
    prompts = [random_ids(i, length) for i, length in enumerate(lengths)]
    vector = floats(reference.hidden_states([0])[0].size)
    states = reference.steered(1, vector)._run(prompts)
    logits = reference._head(states[-1])
    args = {"prompts": prompts, "steering": {"layer": 1, "vector": packed(vector)}}

    result = served.call("forward", **args, layers=[0, 1, 2], logits="all")
    assert result["lengths"] == lengths
    for got, wanted in zip(
        [*result["hidden_states"], result["logits"]], [*states, logits], strict=True
    ):
        assert_close_with_rotation(unpadded(got, lengths), wanted, case[1])

    result = served.call("forward", **args, logits="last")
    assert_close_with_rotation(unpadded(result["hidden_states"][0], lengths), states[-1], case[1])
    last = logits[np.cumsum(lengths) - 1]
    assert_close_with_rotation(unpadded(result["logits"], [1] * len(lengths)), last, case[1])


@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
def test_attention_weights_match_the_reference(served, reference, case, lengths):
    prompts = [random_ids(i, length) for i, length in enumerate(lengths)]
    layers = [0] if max(lengths) > 100 else [-1, 0, 1]
    result = served.call("forward", prompts=prompts, layers=[], attentions=layers)
    found = [unpacked(tensor) for tensor in result["attentions"]]
    tolerance = 1e-4 if case[1] == "f32" else 20 * ROUNDING[case[1]]

    for index in {0, 1 % len(prompts), len(prompts) // 2, len(prompts) - 1}:
        every, padding = reference.attentions(prompts[index]), max(lengths) - lengths[index]
        for layer, got in zip(layers, found, strict=True):
            wanted = np.pad(every[layer], [(0, 0), (0, padding), (0, padding)])
            assert got.shape == (len(prompts), *wanted.shape)
            assert not got[index][wanted == 0].any()
            assert np.abs(got[index] - wanted).max() < tolerance


def test_texts_and_ids_mix_and_outputs_are_kept_in_order(client):
    prompts = ["Café au lait", [5, 6], "a"]
    result = client.call(
        "forward", prompts=prompts, logits="last", attentions=[0, 1], keep=["h", "z", None, "w"]
    )
    lengths = [len(client.tokenize(prompts[0]).tokens), 2, 1]
    assert result["lengths"] == lengths
    assert ["data" in each for each in result["attentions"]] == [True, False]

    alone = client.call("forward", prompt=prompts[0], logits="last", attentions=1)
    assert alone["lengths"] == lengths[:1]
    wanted = [alone["hidden_states"][0], alone["logits"], alone["attentions"][0]]
    for name, tensor in zip("hzw", wanted, strict=True):
        assert_allclose(Kept(client).get(name)[:1], unpacked(tensor), atol=1e-4)


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        ({"prompts": []}, "invalid_argument", "prompts is empty"),
        ({"prompts": ["a"], "prompt": "a"}, "invalid_argument", "not both"),
        ({"prompts": ["a", ""]}, "invalid_argument", "prompts[1] is empty"),
        ({"prompts": ["a", [1, 601]]}, "invalid_argument", "prompts[1] has token id 601"),
        ({"prompts": ["a", b"\xff"]}, "invalid_argument", "prompts[1]: "),
        ({"prompts": ["a", [1] * 257]}, "too_large", "prompts[1] has 257 tokens; tiny holds 256"),
        ({"prompts": ["a " * 100_000] * 6}, "too_large", "1,200,000 bytes together"),
        ({"prompts": [[1]] * 5000 + [[1] * 256]}, "too_large", "limit of 1,048,576 positions"),
        ({"prompt": "a", "attentions": [2]}, "invalid_argument", "the layers of tiny are 0 to 1"),
        ({"prompt": "a", "attentions": [0, -3]}, "invalid_argument", "attentions[1] is -3"),
        ({"prompt": "a", "attentions": [0]}, "invalid_argument", "keep has length 1, expected 2"),
    ],
)
def test_a_refusal_names_the_prompt_and_loses_nothing(client, args, code, message):
    Kept(client).put("h", floats(3))
    assert message in refusal(code, client.call, "forward", **args, keep=["h"])
    client.call("restore", names=["h"])
    assert_array_equal(Kept(client).get("h"), floats(3))
