"""--quantize: models held in 8 and 4 bits, against the reference with the same rounded weights."""

import functools

import numpy as np
import pytest

from tests.support.accuracy import assert_close_with_rotation, random_ids, sampled_logprobs
from tests.support.checkpoints import make_checkpoint
from tests.support.corpus import tensorctl
from tests.support.daemon import Daemon, failed_start
from tests.support.encoders import make_embedder
from tests.support.families import FLAGGED, decoder
from tests.support.kept import refusal
from tests.support.quantizing import quantized_reference
from tests.support.together import together

IDS = random_ids(0, 90)

# Rows that are no multiple of a group, each arrangement of a matrix, and matrices of many pieces.
MODELS = {
    **{name: FLAGGED[name] for name in ("llama", "llama3", "qwen3", "gemma3", "neox_serial")},
    "gpt2": {"n_embd": 72, "n_head": 2, "n_inner": 2100},
    "deep": decoder("llama", 32, 2, intermediate_size=16500, num_hidden_layers=1),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("quantize")
    for name, config in MODELS.items():
        make_checkpoint(root / name, config=config)
    return root


@pytest.fixture(scope="module", params=["int8", "int4"])
def setting(request):
    return request.param


# On the CPU the dtype is only the KV cache's. A GPU also rounds the inputs of products to it.
@pytest.fixture(scope="module")
def dtype(setting, device):
    return "bf16" if (setting, device == "cpu") == ("int4", False) else "f16"


@pytest.fixture(scope="module")
def reference(root, setting):
    return functools.cache(lambda model: quantized_reference(root / model, setting))


@pytest.fixture(scope="module")
def served(root, setting, dtype, device):
    models = [word for name in MODELS for word in ("--model", root / name)]
    flags = ["--quantize", setting, "--dtype", dtype, "--max-batch", 8]
    with Daemon(*models, *flags, device=device) as daemon:
        yield daemon


def described(daemon, field):
    with daemon.client() as client:
        return {model["name"]: model[field] for model in client.info().models}


@pytest.mark.parametrize("model", MODELS)
def test_scoring_and_decoding(served, reference, model, dtype):
    with served.client() as client:
        got = client.score(IDS, model=model).logprobs[1:]
    assert_close_with_rotation(got, reference(model).token_logprobs(IDS), dtype)
    prompts = [[5], IDS[:40], IDS[:3]]
    got, expected = sampled_logprobs(served, reference(model), model, prompts, [20, 9, 4])
    assert_close_with_rotation(got, expected, dtype)


def test_codes_with_activations_in_f32(root, reference, setting, start_daemon):
    model = "llama"
    flags = ["--model", root / model, "--quantize", setting, "--dtype", "f32"]
    with start_daemon(*flags).client() as client:
        got = client.score(IDS[:20]).logprobs[1:]
    assert_close_with_rotation(got, reference(model).token_logprobs(IDS[:20]), "f32")


@pytest.mark.parametrize("model", ["llama3", "gpt2"])
def test_hidden_states_logits_and_single_layers(served, reference, model, dtype):
    expected = reference(model).hidden_states(IDS)
    with served.client() as client:
        result = client.forward(IDS, model=model, layers=range(len(expected)), logits="all")
        x = expected[0][None].astype(np.float32)
        layer = np.asarray(client.transformer_block(x, model=model, layer=0))
    states = [np.asarray(each)[0] for each in result.hidden_states]
    assert states[0] == pytest.approx(expected[0], abs=1e-6)  # so the codes are the same
    assert_close_with_rotation(states, expected, dtype)
    assert_close_with_rotation(result.logits[0], reference(model).logits(IDS), dtype)
    assert_close_with_rotation(layer[0], expected[1], dtype)


def test_a_matrix_cannot_be_read_back_but_a_vector_can(served, reference):
    with served.client() as client:
        message = refusal("unsupported", client.weight("llama:layers.0.mlp.up_proj.weight").numpy)
        gain = client.weight("llama:norm.weight").numpy()
    assert "holds this matrix quantized" in message
    assert np.array_equal(gain, reference("llama").weights["norm.weight"])


def test_deterministic_bits_do_not_depend_on_the_batch(root, start_daemon, setting):
    flags = ["--quantize", setting, "--deterministic", "--prefix-cache", "off"]
    daemon = start_daemon("--model", root / "llama", *flags)
    calls = [
        {"prompt": IDS[:length], "max_tokens": 6, "seed": 1, "logprobs": True, "ignore_eos": True}
        for length in (1, 2, 7, 30, 90)
    ]
    alone = [together(daemon, "generate", [call])[0]["logprobs"] for call in calls]
    assert [reply["logprobs"] for reply in together(daemon, "generate", calls)] == alone


def test_a_load_overrides_the_config_file_and_that_the_flag(root, start_daemon, tmp_path):
    (tmp_path / "conf").write_text("quantize.b = int4\nquantize.c = none\nquantize.d = int4\n")
    models = [word for name in "abc" for word in ("--model", f"{name}={root / 'llama'}")]
    flags = ["--quantize", "int8", "--config", tmp_path / "conf", "--allow-load", root]
    daemon = start_daemon(*models, *flags)
    with daemon.client() as client:
        client.load(root / "llama", name="d", quantize="none")
        client.load(root / "llama", name="e")
        assert "int4" in refusal("invalid_argument", client.load, root / "gpt2", quantize="int3")
    tensorctl(daemon.address, "load", "--quantize", "int4", f"f={root / 'llama'}")

    settings = described(daemon, "quantization")
    assert list(settings.values()) == ["int8", "int4", "none", "none", "int8", "int4"]
    prints = described(daemon, "fingerprint")
    assert (
        len(set(prints.values())) == len({(settings[name], prints[name]) for name in prints}) == 3
    )


def test_the_weights_take_less_memory(root, start_daemon):
    def bits_a_weight(setting):
        with start_daemon("--model", root / "llama", "--quantize", setting).client() as client:
            info = client.info()
        return 8 * info.devices[0]["weight_memory"] / info.models[0]["parameters"]

    assert 8.25 < bits_a_weight("int8") < 8.6
    assert 4.5 < bits_a_weight("int4") < 5.9  # the head is a quarter of this model


def test_the_flag_passes_over_an_encoder_and_a_load_is_refused(start_daemon, tmp_path):
    folder = make_embedder(tmp_path / "e")
    daemon = start_daemon("--model", folder, "--quantize", "int4", "--allow-load", tmp_path)
    assert described(daemon, "quantization") == {"e": "none"}
    with daemon.client() as client:
        message = refusal("unsupported", client.load, folder, name="f", quantize="int8")
    assert "only decoders can be quantized" in message


def test_a_setting_that_does_not_exist(tiny_checkpoint):
    log = failed_start("--model", tiny_checkpoint, "--quantize", "default")
    assert "'default' is not one of none|int8|int4" in log


def test_values_beyond_the_range_of_a_scale(tmp_path):
    def enlarge(tensors):
        tensors["h.0.mlp.c_fc.weight"][3, 4] = 1e6

    log = failed_start(
        "--model", make_checkpoint(tmp_path, edit_tensors=enlarge), "--quantize=int4"
    )
    assert "tensor h.0.mlp.c_fc.weight has values beyond 65,504, and cannot be quantized" in log
