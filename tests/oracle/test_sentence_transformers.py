"""Embedders and rerankers against sentence-transformers, in f32 on the CPU.

Only the tests of published models need a network or a filled cache. `pytest -s` shows the measured
errors.
"""

import functools

import numpy as np
import pytest
from sentence_transformers import CrossEncoder, SentenceTransformer

from tests.support.bpe import write_json
from tests.support.checkpoints import make_checkpoint
from tests.support.encoders import POOLING_FLAGS, make_embedder, make_reranker, write_modules
from tests.support.families import decoder
from tests.support.published import EMBEDDERS, PROSE, RERANKER, find_model
from tests.support.vectors import assert_same_vectors, embed, scores

pytestmark = pytest.mark.timeout(1800)

QUERY = "When does the last ferry leave the island?"
TEXTS = [
    QUERY,
    "The last ferry leaves the island at half past nine.",
    "Boats to the mainland run until the evening.",
    "Le dernier bac quitte l'île à neuf heures et demie.",
    "Die letzte Fähre verlässt die Insel um halb zehn. STRASSE, Straße",
    "Последний паром уходит с острова в половине десятого.",
    "Το τελευταίο πλοίο φεύγει από το νησί στις εννιά και μισή.",
    "最后一班渡轮九点半离开小岛。",
    "最終のフェリーは九時半に島を出ます。ｶﾀｶﾅ",
    "마지막 배는 아홉 시 반에 섬을 떠납니다.",
    "تغادر آخر عبارة الجزيرة في التاسعة والنصف.",
    "आख़िरी नौका साढ़े नौ बजे द्वीप से निकलती है।",
    "เรือเที่ยวสุดท้ายออกจากเกาะตอนสามทุ่มครึ่ง",
    "Cafe\u0301 ﬁve ½ 🙂 \t\n  def f(x): return x**2 [SEP] <pad> </s>",
    "",
    " ",
    PROSE[:600],
    PROSE * 3,  # longer than any of the models takes
]
LEAST_COSINE = {"f32": 0.99999, "auto": 0.999}


@functools.cache
def peer_vectors(folder):
    return SentenceTransformer(str(folder), device="cpu").encode(TEXTS, batch_size=1).astype(float)


@functools.cache
def peer_scores(folder):
    pairs = [(QUERY, text) for text in TEXTS]
    return CrossEncoder(str(folder), device="cpu").predict(pairs, batch_size=2)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def assert_same_ranking(got, expected, near_tie):
    """No item comes after one that is clearly worse."""
    in_our_order = expected[np.argsort(got)[::-1]]
    assert (in_our_order - np.minimum.accumulate(in_our_order)).max() <= near_tie


@pytest.mark.parametrize("dtype", LEAST_COSINE)
@pytest.mark.parametrize("model", EMBEDDERS)
def test_published_embedders(model, dtype, start_daemon):
    folder = find_model(model)
    daemon = start_daemon("--model", folder, "--dtype", dtype)
    expected = peer_vectors(folder)
    got = embed(daemon, TEXTS, truncate=True).astype(np.float64)
    least = (unit(got) * unit(expected)).sum(1).min()
    print(f"\n{model} in {dtype}: the least cosine is {least:.9f}")
    assert least >= LEAST_COSINE[dtype]
    assert np.linalg.norm(got, axis=1) == pytest.approx(np.linalg.norm(expected, axis=1), rel=0.01)
    assert_same_ranking(unit(got) @ unit(got)[0], unit(expected) @ unit(expected)[0], 1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 1e-3), ("auto", 0.05)])
def test_the_published_reranker(dtype, tolerance, start_daemon):
    folder = find_model(RERANKER)
    daemon = start_daemon("--model", folder, "--dtype", dtype)
    expected = peer_scores(folder)
    got = np.array(scores(daemon, QUERY, TEXTS, truncate=True))
    print(f"\n{RERANKER} in {dtype}: the largest error is {np.abs(got - expected).max():.2g}")
    assert got == pytest.approx(expected, abs=tolerance)
    assert_same_ranking(got, expected, tolerance)


PROMPTS = {"prompts": {"query": "The question: ", "title": "the "}, "default_prompt_name": "title"}
DENSE = [(40, "Tanh", True), (50, "GELU", False), (30, "ReLU", True), (20, "Identity", True)]
MODULES = {
    "modes": {"pooling": list(POOLING_FLAGS), "include_prompt": False, "settings": PROMPTS},
    "dense": {"dense": DENSE, "normalize": False, "settings": PROMPTS | {"truncate_dim": 12}},
    "short": {"network": {"max_seq_length": 20, "do_lower_case": True}, "settings": PROMPTS},
}


@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize("name", MODULES)
def test_modules(name, is_saved_again, tmp_path, start_daemon):
    folder = make_embedder(tmp_path / name, "xlm-roberta", layers=1, modules=MODULES[name])
    peer = SentenceTransformer(str(folder), device="cpu")
    if is_saved_again:
        peer.save(str(folder := tmp_path / "saved"))
        peer = SentenceTransformer(str(folder), device="cpu")
    daemon = start_daemon("--model", folder, "--dtype", "f32")
    for prompt_name in (None, "query", "document"):
        got = embed(daemon, TEXTS[:-1], truncate=True, prompt_name=prompt_name)
        assert_same_vectors(got, peer.encode(TEXTS[:-1], prompt_name=prompt_name, batch_size=1))


def test_a_decoder(tmp_path, start_daemon):
    make_checkpoint(tmp_path, config=decoder("qwen3", 64, 4, 2, head_dim=32))
    write_modules(tmp_path, 64, pooling=["lasttoken"], settings=PROMPTS)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<|endoftext|>"}
    write_json(tmp_path / "tokenizer_config.json", settings)
    expected = SentenceTransformer(str(tmp_path), device="cpu").encode(TEXTS, "query")
    daemon = start_daemon("--model", tmp_path, "--dtype", "f32")
    assert_same_vectors(embed(daemon, TEXTS, truncate=True, prompt_name="query"), expected)


def test_a_reranker_that_the_library_has_saved(tmp_path, start_daemon):
    peer = CrossEncoder(str(make_reranker(tmp_path / "own", context=64)), device="cpu")
    peer.save(str(tmp_path / "saved"))
    daemon = start_daemon("--model", tmp_path / "saved", "--dtype", "f32")
    expected = peer.predict([(QUERY, text) for text in TEXTS])
    assert scores(daemon, QUERY, TEXTS, truncate=True) == pytest.approx(expected, abs=1e-4)
