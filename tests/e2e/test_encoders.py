"""Each encoder family, way of pooling and kind of kernel, against the reference."""

import functools

import numpy as np
import pytest

from tests.support.accuracy import ROUNDING, random_ids
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.encoder_reference import EncoderReference
from tests.support.encoders import (
    FAMILIES,
    POOLING_FLAGS,
    make_embedder,
    make_reranker,
    write_modules,
)
from tests.support.families import decoder
from tests.support.vectors import assert_same_vectors, embed, scores

DENSE = [(100, "Tanh", True), (130, "GELU", False), (70, "ReLU", True), (33, "Identity", True)]
EMBEDDERS = {
    **{family: {"family": family} for family in FAMILIES},
    "minilm": {
        "width": 384,
        "heads": 12,
        "layers": 1,
        "hidden": 1536,
        "config": {"hidden_act": "gelu_new"},
    },
    "base": {"family": "mpnet", "width": 768, "heads": 12, "layers": 1, "hidden": 256},
    "odd": {
        "width": 78,
        "heads": 3,
        "hidden": 100,
        "config": {"hidden_act": "relu", "layer_norm_eps": 0.1},
    },
    "all-modes": {"modules": {"pooling": list(POOLING_FLAGS), "normalize": False}},
    "dense": {"width": 78, "modules": {"pooling": ["cls", "max"], "dense": DENSE}},
}
LENGTHS = [1, 2, 63, 64, 65, 7, 129, 512, 19, 20, 3]
QUERY = "what is in the world"
DOCUMENTS = ["the cat sat on the mat", "", "你好世界 " * 30, "hello"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("encoders")
    for name, options in EMBEDDERS.items():
        make_embedder(root / name, **options)
    for family in FAMILIES:
        make_reranker(root / f"{family}-reranker", family)
    make_checkpoint(root / "decoder", config=decoder("qwen3", 64, 4, 2, head_dim=32))
    write_modules(root / "decoder", 64, pooling=["lasttoken"], dense=DENSE[:1])
    return root


@pytest.fixture(scope="module", params=["f32", "f16", "bf16"])
def dtype(request):
    return request.param


@pytest.fixture(scope="module")
def served(root, dtype, device):
    models = [word for folder in root.iterdir() for word in ("--model", folder)]
    flags = ["--dtype", dtype, "--max-models", len(models), "--kv-memory", "16M"]
    with Daemon(*models, *flags, device=device) as daemon:
        yield daemon


def inputs_of(lengths):
    """Id 1, which is padding to some families, takes no position there."""
    inputs = [random_ids(length, length) for length in lengths]
    inputs[2][5] = 1
    return inputs


@functools.cache
def expected_vectors(folder, *lengths):
    return EncoderReference(folder).embed(inputs_of(lengths))


@pytest.mark.parametrize("model", EMBEDDERS)
def test_a_text_has_one_vector_alone_and_among_others(served, root, model, dtype):
    inputs, expected = inputs_of(LENGTHS), expected_vectors(root / model, *LENGTHS)
    assert_same_vectors(embed(served, inputs, model=model), expected, dtype)
    for index in (0, 5, 6):
        alone = embed(served, [inputs[index]], model=model)
        assert_same_vectors(alone[0], expected[index], dtype)


@pytest.mark.parametrize("model", ["bert", "minilm", "dense"])
def test_full_steps_of_short_texts(served, root, model, dtype, device):
    lengths = [1, 2, 6, 8, 3, 12]
    copies = 10 if device == "cpu" and model == "minilm" else 100 if device == "cpu" else 2000
    expected = np.tile(expected_vectors(root / model, *lengths), (copies, 1))
    assert_same_vectors(embed(served, inputs_of(lengths) * copies, model=model), expected, dtype)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_classifier_scores_pairs(served, root, family, dtype):
    model = f"{family}-reranker"
    expected = EncoderReference(root / model).logits(QUERY, DOCUMENTS)
    got = scores(served, QUERY, DOCUMENTS, model=model, raw_scores=True)
    assert np.abs(got - expected).max() < ROUNDING[dtype] * (1000 if dtype == "f32" else 60)


def test_a_decoder_pools_its_last_token(served, root, dtype):
    lengths = [1, 2, 160, 33, 64, 65]
    expected = np.tile(expected_vectors(root / "decoder", *lengths), (12, 1))
    assert_same_vectors(embed(served, inputs_of(lengths) * 12, model="decoder"), expected, dtype)
