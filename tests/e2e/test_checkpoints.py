"""Checkpoints as they are found in the wild: each gives the reference's numbers, or a refusal."""

import json
import shutil

import numpy as np
import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import failed_start
from tests.support.reference import ACTIVATIONS, Reference

TOLERANCE = 2e-4  # nats, in f32; the two kinds of GELU differ by more than this
IDS = np.random.default_rng(0).integers(0, 600, 70).tolist()


@pytest.fixture
def check(start_daemon):
    """Serves a source in f32, and compares prefill and decode with the reference."""

    def compare(source, reference=None, **options):
        reference = reference or Reference(source)
        ids = IDS[: reference.config["n_positions"]]
        with start_daemon("--model", source, "--dtype", "f32", **options).client() as client:
            scored = client.score(ids)
            reply = client.generate(ids[:5], max_tokens=8, seed=0, ignore_eos=True, logprobs=True)
        expected = reference.token_logprobs(ids)
        np.testing.assert_allclose(scored.logprobs[1:], expected, rtol=0, atol=TOLERANCE)
        expected = reference.token_logprobs(ids[:5] + reply.tokens)[-8:]
        np.testing.assert_allclose(reply.logprobs, expected, rtol=0, atol=TOLERANCE)

    return compare


def change_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def copy_head(tensors):
    tensors["lm_head.weight"] = tensors["transformer.wte.weight"]


LAYOUTS = {
    "no prefix": {},
    "a prefix": {"prefix": "transformer."},
    "mask buffers": {"masks": True},
    "mask buffers and a prefix": {"masks": True, "prefix": "transformer."},
    "a tied head that is stored too": {"prefix": "transformer.", "edit_tensors": copy_head},
    "an untied head": {"tied": False, "prefix": "transformer."},
    "f16": {"dtype": "F16"},
    "bf16": {"dtype": "BF16"},
    "unaligned f32": {"misalign": 1},
    "unaligned f16": {"misalign": 3, "dtype": "F16"},
    "unaligned bf16": {"misalign": 5, "dtype": "BF16"},
    "shards": {"shards": 3},
    "the width of xl": {"config": {"n_embd": 1600, "n_head": 25, "n_layer": 1}, "dtype": "F16"},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_loads(check, tmp_path, name):
    check(make_checkpoint(tmp_path, **LAYOUTS[name]))


@pytest.mark.parametrize(
    "config",
    [
        {"n_inner": 200},
        {"n_inner": None},
        {"n_positions": 37},
        {"n_head": 1},
        {"n_head": 8},
        {"n_embd": 60, "n_head": 3},
        {"n_embd": 21, "n_head": 3, "n_inner": 5},
        {"layer_norm_epsilon": 0.3},
        {"scale_attn_weights": False, "n_head": 16},
        {"scale_attn_by_inverse_layer_idx": True, "n_layer": 3},
        {"reorder_and_upcast_attn": True},
        *({"activation_function": name} for name in ACTIVATIONS),
    ],
    ids=json.dumps,
)
def test_a_setting_is_honoured(check, tmp_path, config):
    check(make_checkpoint(tmp_path, config=config))


@pytest.mark.parametrize("epsilon", [1e-60, 1e39])
def test_an_epsilon_beyond_f32_normalizes_a_row_of_zeros(check, tmp_path, epsilon):
    def clear_embeddings(tensors):
        tensors["wte.weight"] *= 0
        tensors["wpe.weight"] *= 0

    config = {"layer_norm_epsilon": epsilon}
    check(make_checkpoint(tmp_path, config=config, tied=False, edit_tensors=clear_embeddings))


@pytest.mark.parametrize(
    "mistake", ["transposed attn.c_proj", "no c_attn.bias", "shifted positions", "exact gelu"]
)
def test_the_comparison_would_notice_a_mistake(tiny_checkpoint, mistake):
    wrong = Reference(tiny_checkpoint)
    weights = wrong.weights
    if mistake == "transposed attn.c_proj":
        weights["h.1.attn.c_proj.weight"] = weights["h.1.attn.c_proj.weight"].T
    elif mistake == "no c_attn.bias":
        weights["h.1.attn.c_attn.bias"] = 0
    elif mistake == "shifted positions":
        weights["wpe.weight"] = weights["wpe.weight"][1:]
    else:
        wrong.config["activation_function"] = "gelu"
    difference = wrong.token_logprobs(IDS) - Reference(tiny_checkpoint).token_logprobs(IDS)
    assert abs(difference).max() > 3 * TOLERANCE


def test_padding_rows_count_but_are_never_sampled(check, start_daemon, tmp_path):
    def favour_padding(tensors):
        tensors["wte.weight"][50257:] *= 3

    options = {"config": {"vocab_size": 50257}, "padding": 47, "edit_tensors": favour_padding}
    folder = make_checkpoint(tmp_path, **options)
    check(folder)

    with start_daemon("--model", folder, "--dtype", "f32").client() as client:
        for settings in ({"temperature": 0}, {"seed": 0}, {"seed": 0, "top_k": 2}):
            tokens = client.generate([1], max_tokens=30, ignore_eos=True, **settings).tokens
            assert max(tokens) < 50257
            assert Reference(folder).logits([1, *tokens]).argmax(-1).max() >= 50257


def test_a_config_saved_on_windows(check, tmp_path):
    file = make_checkpoint(tmp_path) / "config.json"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    check(tmp_path)


def test_a_hub_id_is_found_in_the_cache(check, tiny_checkpoint, tmp_path):
    env = {"HF_HUB_CACHE": str(tmp_path)}
    assert "`tensorctl pull owner/tiny`" in failed_start("--model", "owner/tiny", env=env)

    cached = tmp_path / "models--owner--tiny"
    snapshot = cached / "snapshots" / ("0f" * 20)
    snapshot.mkdir(parents=True)
    for blob in shutil.copytree(tiny_checkpoint, cached / "blobs").iterdir():
        (snapshot / blob.name).symlink_to(f"../../blobs/{blob.name}")
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(snapshot.name)
    check("owner/tiny", Reference(tiny_checkpoint), env=env)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"activation_function": "mish"}, "activation_function 'mish' is not supported"),
        ({"add_cross_attention": True}, "add_cross_attention is not supported"),
        ({"pruned_heads": {"0": [1]}}, "pruned_heads is not supported"),
        ({"model_type": "mamba"}, "model_type 'mamba' is not supported"),
        ({"quantization_config": {"bits": 4}}, "quantization_config is not supported"),
        ({"tie_word_embeddings": False}, "no tensor lm_head.weight"),
        ({"n_layer": 3}, "no tensor h.2."),
        ({"n_layer": 1}, "n_layer 1"),
        ({"n_head": 3}, "not a multiple of n_head 3"),
        ({"n_head": 0}, "n_head is 0"),
        ({"n_embd": "128"}, 'n_embd is "128"'),
        ({"n_positions": 1024}, "wpe.weight has shape [256, 128]"),
        ({"vocab_size": 700}, "wte.weight has shape [601, 128]"),
    ],
    ids=str,
)
def test_a_config_is_refused_by_name(tmp_path, changes, words):
    change_config(make_checkpoint(tmp_path), **changes)
    assert words in failed_start("--model", tmp_path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (np.transpose, "has shape [512, 128], but config.json implies [128, 512]"),
        (np.int8, "is I8"),
    ],
)
def test_a_tensor_is_refused_by_name(tmp_path, change, words):
    name = "h.1.mlp.c_fc.weight"
    make_checkpoint(tmp_path, edit_tensors=lambda each: each.update({name: change(each[name])}))
    assert f"{name} {words}" in failed_start("--model", tmp_path)


LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 548105171\n"
DAMAGE = {
    "is missing": lambda file: file.unlink(),
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:-5]),
    "Git LFS pointer": lambda file: file.write_text(LFS_POINTER),
}


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize("name", ["model-00002-of-00003.safetensors", "config.json"])
def test_a_damaged_file_is_named_with_the_cause(tmp_path, name, cause):
    folder = make_checkpoint(tmp_path / "model", shards=3)
    DAMAGE[cause](folder / name)
    assert cause in failed_start("--model", folder).partition(str(folder / name))[2]


def test_a_shard_cannot_leave_its_folder(tmp_path):
    make_checkpoint(tmp_path, shards=2)
    index = make_checkpoint(tmp_path / "model", shards=2) / "model.safetensors.index.json"
    index.write_text(index.read_text().replace('"model-00002', '"../model-00002'))
    assert "not inside its folder" in failed_start("--model", index.parent)


def test_a_pickle_is_refused_with_a_way_out(tmp_path):
    (make_checkpoint(tmp_path) / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    log = failed_start("--model", tmp_path)
    assert "has only pytorch_model.bin" in log
    assert 'python3 -c "import' in log and "{'format': 'pt'})\"" in log
