"""The values that a device holds, and the type that --dtype auto chooses for them."""

import ml_dtypes
import numpy as np
import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon, failed_start
from tests.support.reference import Reference

IDS = list(range(1, 41))
TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}

# No size is a multiple of the padding, and the larger weights are cut both ways into pieces.
ODD = {"n_embd": 150, "n_head": 3, "n_layer": 1, "n_inner": 4200, "n_positions": 1801}
EVEN = {"n_embd": 192, "n_head": 3, "n_layer": 1, "n_inner": 2048, "n_positions": 64}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    return [
        make_checkpoint(
            root / f"{name}-{dtype}",
            config=config | {"vocab_size": 1777},
            dtype=dtype.upper(),
            tied=False,
            misalign=1,
            tokenizer=None,
        )
        for name, config in (("odd", ODD), ("even", EVEN))
        for dtype in TYPES
    ]


@pytest.mark.parametrize("dtype", TYPES)
def test_every_weight_is_the_stored_one_rounded(start_daemon, stored, dtype):
    models = [word for folder in stored for word in ("--model", folder)]
    with start_daemon(*models, "--dtype", dtype, "--max-batch", 1).client() as client:
        for folder in stored:
            for name, values in Reference(folder).weights.items():
                kept = TYPES[dtype] if values.ndim == 2 and name != "wpe.weight" else np.float32
                held = client.weight(f"{folder.name}:{name}").astype("f32").numpy()
                expected = values.astype(np.float32).astype(kept).astype(np.float32)
                np.testing.assert_array_equal(held, expected, f"{folder.name}:{name}")


@pytest.fixture(scope="module")
def auto(tmp_path_factory, device):
    with Daemon("--allow-load", tmp_path_factory.getbasetemp(), device=device) as daemon:
        yield daemon


def large_values(tensors):
    tensors["h.0.attn.c_attn.weight"][:, 256:] *= 1e5


def large_keys(tensors):
    tensors["h.1.attn.c_attn.weight"][:, :128] *= 1e-5
    tensors["h.1.attn.c_attn.bias"][:128] *= 1e-5
    tensors["h.1.attn.c_attn.weight"][:, 128:256] *= 1e5


def a_large_bias(tensors):
    tensors["h.1.attn.c_attn.bias"][-1] = 1e5
    tensors["h.1.attn.c_proj.weight"][-1] *= 1e-5


def a_large_hidden_unit(tensors):
    tensors["h.1.mlp.c_fc.weight"][:, -1] *= 1e5
    tensors["h.1.mlp.c_proj.weight"][-1] *= 1e-5


def a_large_norm(name, matrix, part):
    def edit(tensors):
        tensors[f"{name}.{part}"][-1] = 1e5
        tensors[matrix][(..., -1) if matrix == "lm_head.weight" else -1] *= 1e-5

    return edit


def a_gain_on_large_weights(tensors):
    for name in ("h.0.ln_2.weight", "h.0.ln_2.bias", "h.0.mlp.c_fc.weight"):
        tensors[name] *= 300
    tensors["h.0.mlp.c_proj.weight"] *= 1e-5


OVERFLOWS = {
    "values": large_values,
    "keys": large_keys,
    "a bias": a_large_bias,
    "a hidden unit": a_large_hidden_unit,
    "a gain": a_large_norm("h.0.ln_2", "h.0.mlp.c_fc.weight", "weight"),
    "a norm's bias": a_large_norm("h.1.ln_1", "h.1.attn.c_attn.weight", "bias"),
    "the last norm": a_large_norm("ln_f", "lm_head.weight", "weight"),
    "a gain on large weights": a_gain_on_large_weights,
}


@pytest.mark.parametrize("cause", OVERFLOWS)
def test_auto_leaves_f16_where_an_activation_could_overflow(auto, tmp_path, cause):
    folder = make_checkpoint(tmp_path / "m", tied=False, edit_tensors=OVERFLOWS[cause])
    reference = Reference(folder)
    assert all(abs(each).max() < 65504 for each in reference.weights.values() if each.ndim == 2)

    with auto.client() as client:
        client.load(str(folder))
        dtype, scores = client.info().models[0]["dtype"], client.score(IDS).logprobs[1:]
        client.unload("m")
    assert dtype == "bf16"

    # Log-probabilities are spread over some 3 nats, and bf16 has 8 bits.
    assert abs(np.array(scores) - reference.token_logprobs(IDS)).mean() < 0.1


@pytest.mark.parametrize(("stored", "chosen"), [("F32", "f16"), ("F16", "f16"), ("BF16", "bf16")])
def test_auto_keeps_f16_for_outliers_that_fit(auto, tmp_path, stored, chosen):
    def add_outliers(tensors):
        tensors["h.0.attn.c_attn.weight"][:, -1] *= 300
        tensors["h.0.mlp.c_proj.weight"][:, -1] *= 1e4  # the residual stream is f32

    with auto.client() as client:
        client.load(str(make_checkpoint(tmp_path / "m", dtype=stored, edit_tensors=add_outliers)))
        dtype = client.info().models[0]["dtype"]
        client.unload("m")
    assert dtype == chosen


def test_f16_is_refused_for_a_weight_beyond_it(tmp_path):
    make_checkpoint(tmp_path, edit_tensors=lambda each: each["wte.weight"].fill(7e4))
    assert "wte.weight has values beyond f16" in failed_start("--model", tmp_path, "--dtype", "f16")
