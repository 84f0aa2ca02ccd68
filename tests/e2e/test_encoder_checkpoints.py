"""Embedders and rerankers as they are published, and those that are refused."""

import json
import shutil

import numpy as np
import pytest

from tests.support.bpe import write_json
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.encoder_reference import EncoderReference
from tests.support.encoders import make_embedder, make_encoder, make_reranker, write_modules
from tests.support.families import decoder
from tests.support.vectors import assert_same_vectors, call, embed, refusal, scores

TEXTS = ["The cat sat on the mat", "你好"]
IDENTITY = "torch.nn.modules.linear.Identity"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("published")
    make_embedder(root / "plain", layers=1, modules={"dense": [(32, "Tanh", True)]})
    return root


@pytest.fixture(scope="module")
def served(root, device):
    flags = ["--allow-load", root, "--max-models", 32, "--kv-memory", "16M"]
    with Daemon("--model", root / "plain", *flags, device=device) as daemon:
        yield daemon


@pytest.fixture
def copy(root, tmp_path):
    return shutil.copytree(root / "plain", root / tmp_path.name)


def change(path, **settings):
    write_json(path, json.loads(path.read_text()) | settings)


def load(served, folder):
    call(served, "load", source=str(folder))
    return call(served, "info")["models"][-1]


def test_an_encoder_takes_no_kv_memory(served):
    assert call(served, "info")["devices"][0]["kv_memory"] == 0


def test_a_bare_network_with_older_names_pools_by_the_mean(served, root):
    def as_pretrained(tensors):
        for name in list(tensors):
            older = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
            tensors[f"bert.{older}"] = tensors.pop(name)
        tensors["bert.embeddings.position_ids"] = np.arange(512)[None]
        tensors["cls.predictions.bias"] = tensors["bert.pooler.dense.bias"] = np.ones(3, np.float32)

    load(served, make_encoder(root / "older", edit_tensors=as_pretrained))
    expected = EncoderReference(make_encoder(root / "newer")).embed(TEXTS)
    assert_same_vectors(embed(served, TEXTS, model="older"), expected, "f16")


def test_the_files_of_sentence_transformers_6(served, root):
    folder = make_embedder(root / "six", modules={"settings": {"truncate_dim": 100}})
    write_json(folder / "1_Pooling/config.json", {"pooling_mode": ["mean", "cls"]})
    modules = (folder / "modules.json").read_text()
    (folder / "modules.json").write_text("\ufeff" + modules.replace(".models.", ".base.modules.x."))
    change(folder / "tokenizer_config.json", model_max_length=40)
    model = load(served, folder)
    assert (model["context"], model["embedding_width"]) == (40, 100)
    (folder / "modules.json").write_text(modules)
    expected = EncoderReference(folder).embed(TEXTS)
    assert_same_vectors(embed(served, TEXTS, model="six", dimensions=128), expected, "f16")
    assert embed(served, TEXTS, model="six").shape == (2, 100)


@pytest.mark.parametrize(
    "config",
    [
        {"sbert_ce_default_activation_function": IDENTITY},
        {"sentence_transformers": {"activation_fn": IDENTITY}},
    ],
)
def test_a_reranker_may_have_no_sigmoid(served, root, config, tmp_path):
    folder = make_reranker(root / tmp_path.name, layers=1, config=config)
    load(served, folder)
    expected = EncoderReference(folder).logits("a", TEXTS)
    assert scores(served, "a", TEXTS, model=folder.name) == pytest.approx(expected, abs=0.03)


def test_the_fingerprint_covers_the_modules(served, root, copy):
    fingerprints = [call(served, "info")["models"][0]["fingerprint"]]
    weights = copy / "2_Dense/model.safetensors"
    for edit in (
        lambda: None,
        lambda: change(copy / "1_Pooling/config.json", include_prompt=False),
        lambda: change(copy / "sentence_bert_config.json", max_seq_length=9),
        lambda: weights.write_bytes(weights.read_bytes()[:-4] + bytes(4)),
    ):
        edit()
        fingerprints.append(load(served, copy)["fingerprint"])
        call(served, "unload", name=copy.name)
    assert fingerprints[0] == fingerprints[1] and len(set(fingerprints)) == 4


@pytest.mark.parametrize(
    "module", ["attention.self.query", "attention.output.dense", "output.dense", "output.LayerNorm"]
)
def test_activations_that_could_overflow_f16(served, root, module):
    def amplify(tensors):
        tensors[f"encoder.layer.0.{module}.weight"] *= 20_000

    assert call(served, "info")["models"][0]["dtype"] == "f16"
    folder = make_embedder(root / module, layers=1, edit_tensors=amplify)
    assert load(served, folder)["dtype"] == "bf16"
    assert np.linalg.norm(embed(served, TEXTS, model=module), axis=1) == pytest.approx(1)


def test_a_result_that_is_not_finite_fails(served, root):
    def poison(tensors):
        tensors["embeddings.position_embeddings.weight"][20:] = 3e38
        tensors["embeddings.token_type_embeddings.weight"][:] = 1e38

    load(served, make_embedder(root / "poisoned", layers=1, edit_tensors=poison))
    message = refusal(served, "unsupported", "embed", model="poisoned", inputs=[[5] * 30])
    assert "poisoned: the result is not finite" in message


@pytest.mark.parametrize(
    ("file", "settings", "code", "message"),
    [
        ("config.json", {"position_embedding_type": "relative_key"}, "unsupported", "relative_key"),
        ("config.json", {"is_decoder": True}, "unsupported", "is_decoder is not supported"),
        ("config.json", {"num_attention_heads": 5}, "invalid_argument", "64 is not a multiple"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "unsupported", "by 'median' is not"),
        ("1_Pooling/config.json", {"pooling_mode": [1]}, "invalid_argument", "pooling_mode is [1]"),
        ("2_Dense/config.json", {"activation_function": "x.Tanh"}, "unsupported", "'x.Tanh'"),
        ("2_Dense/config.json", {"use_residual": True}, "unsupported", "use_residual is not"),
        ("sentence_bert_config.json", {"max_seq_length": 0}, "invalid_argument", "max_seq_length"),
        ("config_sentence_transformers.json", {"prompts": []}, "invalid_argument", "prompts is []"),
    ],
)
def test_a_setting_is_refused_with_its_file(served, copy, file, settings, code, message):
    change(copy / file, **settings)
    refused = refusal(served, code, "load", source=str(copy))
    assert f"{file}: " in refused and message in refused


@pytest.mark.parametrize("file", ["1_Pooling/config.json", "2_Dense/model.safetensors"])
def test_a_missing_file_is_named(served, copy, file):
    (copy / file).unlink()
    assert f"{file} is missing" in refusal(served, "not_found", "load", source=str(copy))


def test_a_pickled_module_gets_a_command_that_converts_it(served, copy):
    (copy / "2_Dense/model.safetensors").rename(copy / "2_Dense/pytorch_model.bin")
    message = refusal(served, "unsupported", "load", source=str(copy))
    assert "2_Dense has only pytorch_model.bin" in message and "python3 -c" in message


@pytest.mark.parametrize(
    ("entry", "code", "message"),
    [
        ({"type": "sentence_transformers.models.LSTM"}, "unsupported", "module 2, 'LSTM', is not"),
        ({"type": "mine.Dense"}, "unsupported", "module 2, 'mine.Dense', is not"),
        ({"path": "../plain/2_Dense"}, "invalid_argument", "gives the path '../plain/2_Dense'"),
    ],
)
def test_a_module_is_refused_by_name(served, copy, entry, code, message):
    modules = json.loads((copy / "modules.json").read_text())
    modules[2] |= entry
    write_json(copy / "modules.json", modules)
    assert message in refusal(served, code, "load", source=str(copy))


def test_other_kinds_of_model_are_refused(served, root):
    three = make_encoder(root / "three", layers=1, labels=3)
    assert "a classifier of 3 labels" in refusal(served, "unsupported", "load", source=str(three))
    mean = write_modules(make_checkpoint(root / "mean", config=decoder("llama", 64, 2)), 64)
    assert "only lasttoken is" in refusal(served, "unsupported", "load", source=str(mean))
