"""Checkpoints as training scripts leave them give the clean one's numbers, or name the cause."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tensord
from tests.support import unets
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.kept import floats, refusal
from tests.support.reference import Reference

IDS = list(range(1, 41))
WTE, UP, HEAD = "transformer.wte.weight", "transformer.h.0.mlp.c_fc.weight", "lm_head.weight"
UNET = unets.random_weights(norm=True)


@pytest.fixture(scope="module")
def server(tmp_path_factory, device):
    arguments = ("--allow-load", tmp_path_factory.getbasetemp(), "--dtype", "f32")
    with Daemon(*arguments, device=device) as daemon:
        yield daemon


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected
        for model in connected.info().models:
            connected.unload(model["name"])


@pytest.fixture
def folder(tmp_path):
    return make_checkpoint(tmp_path / "m", prefix="transformer.")


def take_weights(folder):
    weights = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    return weights


def rewrite(folder, change):
    save_file(change(take_weights(folder)), folder / "model.safetensors")


def write_shards(folder, shards, weight_map):
    for name, weights in shards.items():
        save_file(weights, folder / name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def assert_scores(client, folder, expected):
    client.load(str(folder))
    np.testing.assert_allclose(client.score(IDS).logprobs[1:], expected, rtol=0, atol=2e-4)


def refused(client, source, code="invalid_argument"):
    return refusal(code, client.load, str(source))


def test_a_stored_head_wins_over_a_config_that_ties_it(client, tmp_path):
    folder = make_checkpoint(tmp_path, prefix="transformer.", tied=False)
    expected = Reference(folder).token_logprobs(IDS)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tie_word_embeddings": True}))
    assert_scores(client, folder, expected)


def test_a_stored_head_is_held_only_if_it_differs(client, folder):
    def held():
        client.load(str(folder))
        size = client.info().devices[0]["weight_memory"]
        client.unload("m")
        return size

    alone = held()
    rewrite(folder, lambda weights: weights | {HEAD: weights[WTE].copy()})
    assert held() == alone

    def nudge(weights):
        weights[HEAD][-1, -1] += 1
        return weights

    rewrite(folder, nudge)
    assert held() == alone + 640 * 128 * 4

    rewrite(folder, lambda weights: weights | {HEAD: weights[WTE][:2].copy()})
    assert f"{HEAD} has shape [2, 128]" in refused(client, folder)


PYTHON_NUMBERS = {
    "best_loss": float("inf"),
    "history": [float("-inf"), float("nan"), {"seed": 2**64 - 1, "low": -(10**30)}],
    'a "NaN\\': "Infinity",
}


@pytest.mark.parametrize(
    ("name", "tokenizer"),
    [
        ("config.json", "pairs"),
        ("generation_config.json", "pairs"),
        ("model.safetensors.index.json", "pairs"),
        ("tokenizer.json", "pairs"),
        ("tokenizer_config.json", "pairs"),
        ("tokenizer_config.json", "files"),
    ],
)
def test_pythons_numbers_in_an_unused_key(client, tmp_path, name, tokenizer):
    file = make_checkpoint(tmp_path, shards=2, tokenizer=tokenizer) / name
    settings = json.loads(file.read_text()) if file.exists() else {}
    file.write_text(json.dumps(settings | PYTHON_NUMBERS))
    assert_scores(client, tmp_path, Reference(tmp_path).token_logprobs(IDS))
    assert client.info().models[0].get("text_refusal") is None


def test_such_a_number_is_refused_where_it_is_used(client, tmp_path):
    make_checkpoint(tmp_path, config={"layer_norm_epsilon": float("nan")})
    assert 'layer_norm_epsilon is "NaN", expected a positive' in refused(client, tmp_path)


WRAPPERS = {
    "compiled": lambda name: f"_orig_mod.{name}",
    "compiled and parallel": lambda name: f"module._orig_mod.{name}",
    "a training module": lambda name: f"trainer.net.{name}",
    "another name for the body": lambda name: name.replace("transformer.", "gpt."),
    "a compiled body": lambda name: name.replace("transformer.", "transformer._orig_mod."),
    "wrapped blocks": lambda name: name.replace("h.1.", "h.1._checkpoint_wrapped_module."),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrappers_names_are_read_as_the_plain_ones(client, tmp_path, wrapper):
    folder = make_checkpoint(tmp_path / "m", prefix="transformer.", tied=False)
    reference = Reference(folder)
    rewrite(folder, lambda weights: {WRAPPERS[wrapper](k): v for k, v in weights.items()})
    assert_scores(client, folder, reference.token_logprobs(IDS))
    for name in ("transformer.h.1.ln_1.bias", "h.1.ln_1.bias"):
        held = client.weight(f"m:{name}").numpy()
        np.testing.assert_array_equal(held, reference.weights["h.1.ln_1.bias"])


@pytest.mark.parametrize("prefix", ["_orig_mod.", "model.net."])
def test_a_wrapped_unet(client, tmp_path, prefix):
    wrapped = {prefix + name: weight for name, weight in UNET.items()}
    client.load(str(unets.save(UNET, tmp_path / "plain.safetensors")))
    client.load(str(unets.save(wrapped, tmp_path / "wrapped.safetensors")))
    x = floats(1, 2, 8, 8)
    results = [client.unet(x, model=name).numpy() for name in ("plain", "wrapped")]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("prefixes", "words"),
    [(("student.", "teacher."), "more than one network"), (("module.", "_orig_mod."), "are both")],
)
def test_two_networks_in_one_file_are_refused(client, folder, prefixes, words):
    rewrite(folder, lambda weights: {p + k: v for p in prefixes for k, v in weights.items()})
    message = refused(client, folder)
    assert words in message and all(prefix in message for prefix in prefixes)


def test_the_plain_names_win_over_a_copy(client, folder):
    expected = Reference(folder).token_logprobs(IDS)
    prefixes = ("ema.", "_orig_mod.", "transformer.module.")
    rewrite(folder, lambda w: w | {p + k: v * 2 for p in prefixes for k, v in w.items()})
    assert_scores(client, folder, expected)


@pytest.mark.parametrize("current", ["a", "z"])
def test_the_index_decides_between_two_copies(client, folder, current):
    expected = Reference(folder).token_logprobs(IDS)
    weights = take_weights(folder)
    shards = {"m": weights | {UP: weights[UP] * np.nan}, current: {UP: weights[UP]}}
    write_shards(folder, shards, dict.fromkeys(weights, "m") | {UP: current})
    assert_scores(client, folder, expected)


@pytest.mark.parametrize("stored", [WTE, HEAD])
def test_the_index_may_list_both_names_of_a_tied_pair(client, folder, stored):
    expected = Reference(folder).token_logprobs(IDS)
    weights = take_weights(folder)
    weight_map = dict.fromkeys([*weights, HEAD], "one")
    weights[stored] = weights.pop(WTE)
    write_shards(folder, {"one": weights}, weight_map)
    assert_scores(client, folder, expected)


def test_a_needed_tensor_that_its_shard_lacks(client, folder):
    weights = take_weights(folder)
    weight_map = dict.fromkeys(weights, "one")
    del weights[UP]
    write_shards(folder, {"one": weights}, weight_map)
    assert f"{folder}/one lacks tensor '{UP}'" in refused(client, folder)


def test_an_adapter_is_never_served_as_its_base(client, folder, tmp_path):
    """tests/oracle runs the command."""
    lora = {"base_model.model.transformer.h.0.attn.c_attn.lora_A.weight": floats(4, 128)}
    for place in (tmp_path, folder):
        (place / "adapter_config.json").write_text('{"peft_type": "LORA"}')
        save_file(lora, place / "adapter_model.safetensors")
    message = refused(client, tmp_path, "unsupported")
    assert "holds a PEFT adapter" in message
    assert 'python3 -c "import' in message and message.endswith("('merged')\"")
    assert "adapter beside whole weights" in refused(client, folder, "unsupported")

    (folder / "adapter_model.safetensors").unlink()
    assert_scores(client, folder, Reference(folder).token_logprobs(IDS))
    client.unload("m")

    rewrite(folder, lambda weights: lora | {f"base_model.model.{k}": v for k, v in weights.items()})
    assert "adapter that is not merged" in refused(client, folder, "unsupported")


@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("h.0.mlp.c_fc.weight", np.nan, "NaN"),
        ("wte.weight", np.inf, "an infinity"),
        ("wpe.weight", -np.inf, "an infinity"),
        ("h.1.ln_2.weight", np.nan, "NaN"),
        ("h.1.attn.c_proj.bias", -np.inf, "an infinity"),
        (HEAD, np.nan, "NaN"),
    ],
)
def test_a_weight_that_is_not_finite_is_named(client, tmp_path, dtype, name, value, words):
    def spoil(tensors):
        tensors[name] = tensors.get(name, tensors["wte.weight"]).copy()
        tensors[name].flat[-1] = value

    make_checkpoint(tmp_path, dtype=dtype, edit_tensors=spoil, tokenizer=None)
    assert f"tensor {name} holds {words}" in refused(client, tmp_path)


@pytest.mark.parametrize("name", ["head.bias", "down.1.conv1.weight", "up.0.norm2.running_var"])
def test_a_unets_weight_that_is_not_finite_is_named(client, tmp_path, name):
    path = unets.save(UNET | {name: UNET[name] * np.inf}, tmp_path / "net.safetensors")
    assert f"tensor {name} holds an infinity" in refused(client, path)


def test_an_unused_mask_may_be_infinite(client, folder):
    expected = Reference(folder).token_logprobs(IDS)
    mask = {"transformer.h.0.attn.masked_bias": np.array(-np.inf, np.float32)}
    rewrite(folder, lambda weights: weights | mask)
    assert_scores(client, folder, expected)


def test_a_huge_config_is_refused_unread(client, folder):
    with (folder / "config.json").open("ab") as file:
        file.truncate(1 << 32)
    with pytest.raises(tensord.Error, match=r"config\.json has 4.* GiB; the limit"):
        client.load(str(folder))
