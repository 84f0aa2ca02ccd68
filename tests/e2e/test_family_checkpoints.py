"""The families' checkpoints: the values that are loaded, the dtype, and what is refused."""

import json
import re
import struct

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import tensord
from tests.support.accuracy import assert_close_with_rotation, random_ids
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon, failed_start
from tests.support.families import FLAGGED, FULL, ORIGINAL, SLIDING, decoder
from tests.support.reference import DecoderReference

IDS = random_ids(0, 50)
TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


@pytest.fixture(scope="module")
def loader(tmp_path_factory, device):
    with Daemon("--allow-load", tmp_path_factory.getbasetemp(), device=device) as daemon:
        yield daemon


@pytest.fixture
def client(loader):
    with loader.client() as connected:
        yield connected
        for model in connected.info().models:
            connected.unload(model["name"])


def load(client, folder):
    client.load(folder)
    return client.info().models[0]


def refusal(client, folder):
    with pytest.raises(tensord.Error) as raised:
        client.load(folder)
    return str(raised.value)


def change_config(folder, changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return folder


def assert_serves(client, folder, expected):
    dtype = load(client, folder)["dtype"]
    assert_close_with_rotation(client.score(IDS).logprobs[1:], expected, dtype)


# ---- Values ----

# Pieces of 1 MiB end within a part, between a gate and its row, and within a head.
_SIZES = {"num_hidden_layers": 1, "attention_bias": True}
JOINED = {
    "odd": decoder(
        "llama", 300, 10, 2, head_dim=66, intermediate_size=901, mlp_bias=True, **_SIZES
    ),
    "even": decoder("qwen3", 256, 8, 2, intermediate_size=640, **_SIZES),
    "neox": decoder("gpt_neox", 350, 5, **_SIZES),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    options = {"misalign": 1, "shards": 2, "tokenizer": None}
    return [
        make_checkpoint(root / f"{name}-{dtype}", config=config, dtype=dtype.upper(), **options)
        for name, config in JOINED.items()
        for dtype in ("f32", "bf16")
    ]


@pytest.mark.parametrize("dtype", TYPES)
def test_every_weight_is_read_as_it_was_stored(start_daemon, stored, dtype):
    models = [word for folder in stored for word in ("--model", folder)]
    with start_daemon(*models, "--dtype", dtype, "--max-batch", 1).client() as client:
        for folder in stored:
            reference = DecoderReference(folder)
            for name, values in reference.weights.items():
                whole = f"{folder.name}:{reference.net.prefix}{name}"
                expected = values.astype(TYPES[dtype] if values.ndim == 2 else np.float32)
                held = client.weight(whole).astype("f32").numpy()
                np.testing.assert_array_equal(held, expected.astype(np.float32), whole, strict=True)
            got = client.score(IDS, model=folder.name).logprobs[1:]
            assert_close_with_rotation(got, reference.token_logprobs(IDS), dtype)


def test_a_gain_that_was_changed_cannot_be_read(client, tmp_path):
    load(client, make_checkpoint(tmp_path / "gemma", config=FLAGGED["gemma3"]))
    with pytest.raises(tensord.Error, match=r"gemma:model.norm.weight: .* holds 1 \+ this gain"):
        client.weight("gemma:model.norm.weight").numpy()


def test_parts_of_different_types(client, tmp_path):
    def narrow_some(tensors):
        for name in tensors:
            if "k_proj" in name or "up_proj" in name:
                tensors[name] = tensors[name].astype(np.float16)

    make_checkpoint(tmp_path, config=FLAGGED["llama3"], edit_tensors=narrow_some)
    assert_serves(client, tmp_path, DecoderReference(tmp_path).token_logprobs(IDS))


# ---- As people save them ----


def renamed(change):
    def rename(tensors):
        changed = {change(name): tensor for name, tensor in tensors.items()}
        tensors.clear()
        tensors.update(changed)

    return rename


def with_buffers(tensors):
    for name in ("attention.bias", "attention.masked_bias", "attention.rotary_emb.inv_freq"):
        tensors[f"gpt_neox.layers.1.{name}"] = np.ones(8, np.uint8)


SAVED = {
    "no prefix": ("llama", renamed(lambda name: name.removeprefix("model."))),
    "compiled": ("llama3", renamed(lambda name: f"_orig_mod.{name}")),
    "in a module": ("gemma3_typed", renamed(lambda name: f"language_model.{name}")),
    "only the tied head": (
        "qwen3",
        renamed(lambda name: name.replace("model.embed_tokens", "lm_head")),
    ),
    "both of a tied pair": (
        "qwen3",
        lambda each: each.update({"lm_head.weight": each["model.embed_tokens.weight"]}),
    ),
    "the newer name of a head": (
        "neox",
        renamed(lambda name: name.replace("embed_out", "lm_head")),
    ),
    "buffers": ("neox", with_buffers),
    "another task's head": ("llama", lambda each: each.update({"score.weight": np.ones(3, "f")})),
}


@pytest.mark.parametrize("form", SAVED)
def test_it_gives_the_clean_files_result(client, tmp_path, form):
    model, edit = SAVED[form]
    clean = DecoderReference(make_checkpoint(tmp_path / "clean", config=FLAGGED[model]))
    saved = make_checkpoint(tmp_path / "saved", config=FLAGGED[model], edit_tensors=edit)
    assert_serves(client, saved, clean.token_logprobs(IDS))
    assert client.info().models[0]["parameters"] == sum(w.size for w in clean.weights.values())


def test_a_head_of_its_own_wins_over_a_config_that_ties_it(client, tmp_path):
    make_checkpoint(tmp_path, config=FLAGGED["mistral"])
    expected = DecoderReference(tmp_path).token_logprobs(IDS)
    assert_serves(client, change_config(tmp_path, {"tie_word_embeddings": True}), expected)


def test_yarn_lengthens_the_context(client, tmp_path):
    yarn = {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 128}}
    make_checkpoint(tmp_path, config=FLAGGED["llama"] | yarn)
    assert load(client, tmp_path)["context"] == 512


# ---- The dtype that auto chooses ----


def scaled(**factors):
    """Multiplies the first layer's weights whose modules have these names."""

    def scale(tensors):
        for name in tensors:
            if ".0." in name:
                tensors[name] *= factors.get(name.split(".")[-2], 1)

    return scale


_LOUD_YARN = {"rope_type": "yarn", "factor": 2.0, ORIGINAL: 80, "attention_factor": 1e4}


@pytest.mark.parametrize(
    ("config", "options", "expected"),
    [
        (FLAGGED["llama"], {}, "f16"),
        (FLAGGED["qwen3"], {"dtype": "F16"}, "f16"),
        (FLAGGED["neox"], {"dtype": "F16"}, "f16"),
        (FLAGGED["llama"], {"dtype": "BF16"}, "bf16"),
        (FLAGGED["gemma3"], {}, "bf16"),
        (FLAGGED["gemma3"], {"dtype": "F16"}, "bf16"),
        # Each row fits, and their product does not.
        (FLAGGED["llama"], {"edit_tensors": scaled(gate_proj=300, up_proj=300)}, "bf16"),
        (FLAGGED["llama"], {"edit_tensors": scaled(v_proj=5e4, o_proj=2e-5)}, "bf16"),
        (FLAGGED["qwen3"], {"edit_tensors": scaled(k_norm=5e4, q_norm=2e-5)}, "bf16"),
        (FLAGGED["qwen3"], {"edit_tensors": scaled(k_proj=5e4)}, "bf16"),
        (FLAGGED["llama"] | {"rope_scaling": _LOUD_YARN}, {}, "bf16"),
        # The residual stream is f32.
        (FLAGGED["llama"], {"edit_tensors": scaled(down_proj=1e5)}, "f16"),
    ],
)
def test_auto_takes_f16_only_where_nothing_can_overflow(
    client, tmp_path, config, options, expected
):
    assert load(client, make_checkpoint(tmp_path, config=config, **options))["dtype"] == expected
    assert np.isfinite(client.score(IDS).logprobs[1:]).all()
    assert np.isfinite(client.generate(IDS[:1], max_tokens=5, logprobs=True).logprobs).all()


# ---- Refusals ----


@pytest.mark.parametrize(
    ("model", "changes", "words"),
    [
        ("llama", {"model_type": "gemma2"}, "'gemma2' is not supported; llama, mistral,"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config is not supported"),
        ("llama", {"hidden_act": "relu2"}, "hidden_act 'relu2' is not supported"),
        ("llama", {"is_causal": False}, "is_causal false is not supported"),
        ("llama", {"per_layer_config": {"0": {}}}, "per_layer_config is not supported"),
        ("llama", {"rope_scaling": {"type": "dynamic"}}, "rope_type 'dynamic' is not supported"),
        ("llama", {"rope_parameters": {"rope_type": "longrope"}}, "'longrope' is not supported"),
        ("llama", {"rope_scaling": {"mrope_section": [8]}}, "mrope_section is not supported"),
        ("llama", {"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "needs low_freq_factor"),
        ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 0}}, "factor is 0"),
        ("llama", {"rope_scaling": "linear"}, 'rope_scaling is "linear", expected an object'),
        ("llama", {"rope_theta": 1e-60}, "angles that are not finite"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is not supported"),
        ("llama", {"head_dim": 33}, "head_dim of 33 cannot be paired"),
        ("llama", {"head_dim": 1 << 24}, "is over 16,777,216"),
        ("llama", {"num_key_value_heads": 3}, "4 is not a multiple of num_key_value_heads 3"),
        ("llama", {"num_key_value_heads": 4}, "k_proj.weight has shape [64, 128], but"),
        ("llama", {"num_hidden_layers": 1}, "but config.json has num_hidden_layers 1"),
        ("llama", {"num_hidden_layers": 3}, "no tensor layers.2."),
        ("llama", {"num_hidden_layers": 5000}, "expected an integer from 1 to 4,096"),
        ("llama", {"mlp_bias": True}, "no tensor layers.0.mlp.gate_proj.bias"),
        ("llama", {"tie_word_embeddings": False}, "no tensor lm_head.weight"),
        ("llama3", {"mlp_bias": False}, "tensor layers.0.mlp.down_proj.bias is not supported"),
        ("qwen3", {"model_type": "llama", "head_dim": 128}, "k_norm.weight is not supported"),
        ("qwen3", {"layer_types": [FULL, "linear_attention"]}, "'linear_attention' in layer_types"),
        ("qwen3", {"layer_types": [SLIDING]}, "a type for each of the 2 layers"),
        ("gemma3", {"final_logit_softcapping": 30.0}, "final_logit_softcapping is not supported"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping is not supported"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention is not"),
        ("gemma3", {"rope_parameters": {"rope_theta": 10}}, "setting rope_theta is not supported"),
        ("neox", {"rope_theta": 500}, "rope_theta differs from rotary_emb_base"),
        ("neox", {"num_attention_heads": 3}, "128 is not a multiple of num_attention_heads 3"),
    ],
    ids=str,
)
def test_a_config_is_refused_by_name(client, tmp_path, model, changes, words):
    make_checkpoint(tmp_path, config=FLAGGED[model], tokenizer=None)
    assert words in refusal(client, change_config(tmp_path, changes))


@pytest.mark.parametrize(
    "name",
    ["lm_head.bias", "model.norm.bias", "model.layers.1.mlp.up_proj.weight_scale"],
)
def test_a_tensor_that_would_be_left_out_is_refused(client, tmp_path, name):
    extra = {name: np.ones(8, np.float32)}
    make_checkpoint(tmp_path, config=FLAGGED["llama"], edit_tensors=lambda each: each.update(extra))
    assert f"tensor {name.removeprefix('model.')} is not supported" in refusal(client, tmp_path)


def test_nan_in_any_part_of_a_weight_is_refused(client, tmp_path):
    make_checkpoint(tmp_path, config=FLAGGED["llama"], edit_tensors=scaled(v_proj=np.nan))
    assert "model.layers.0.self_attn.v_proj.weight holds NaN" in refusal(client, tmp_path)


def test_a_model_that_does_not_fit_is_refused_unread(client, tmp_path, device):
    """Its embedding is a hole in the file, which would take far longer to read than a test has."""
    config = decoder("llama", 1 << 17, 1, head_dim=2, intermediate_size=1, num_hidden_layers=1)
    config |= {"vocab_size": 1, "tie_word_embeddings": True}
    make_checkpoint(tmp_path, config=config, tokenizer=None)
    change_config(tmp_path, {"vocab_size": 1 << 24})

    file = tmp_path / "model.safetensors"
    shapes = {name: each.shape for name, each in safetensors.numpy.load_file(file).items()}
    entries, end = {}, 0
    for name, shape in (shapes | {"model.embed_tokens.weight": (1 << 24, 1 << 17)}).items():
        start, end = end, end + 2 * int(np.prod(shape))
        entries[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    with file.open("wb") as out:
        out.truncate(out.write(struct.pack("<Q", len(header)) + header) + end)

    words = rf"{device}.* has no room for the weights: they take 4.0 TiB, and [\d.]+ .iB is free"
    assert re.search(words, refusal(client, tmp_path))
    assert re.search(words, failed_start("--model", tmp_path, device=device, code=1))
    file.unlink()
