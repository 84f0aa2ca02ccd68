"""embed, rerank and embed_many in both Python clients, and the example that searches a folder."""

import sys

import numpy as np
import pytest

import tensord
from tests.support.c_programs import output_of
from tests.support.chats import make_chat_checkpoint
from tests.support.daemon import ROOT, Daemon
from tests.support.encoder_reference import EncoderReference
from tests.support.encoders import make_embedder, make_reranker
from tests.support.service import Service

TEXTS = ["the mill by the river", "", "Привет, мир! 你好", "a tide " * 12, "the"]
LONG = "a tide " * 200


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("vectors")
    make_embedder(made / "embedder", context=128)
    make_reranker(made / "reranker", context=128)
    make_chat_checkpoint(made / "chat")
    return made


@pytest.fixture(scope="module")
def server(folder, device):
    models = [f"--model={folder / name}" for name in ("embedder", "reranker", "chat")]
    with Daemon(*models, "--dtype", "f32", device=device) as started:
        yield started


@pytest.fixture(scope="module")
def expected(folder):
    return EncoderReference(folder / "embedder").embed(TEXTS)


@pytest.fixture
def remote(style, server):
    return style.connect(server.address)


def test_embed(style, remote, expected):
    result = style.wait(remote.embed(iter([*TEXTS, LONG]), truncate=True))
    np.testing.assert_allclose(result.embeddings[:-1], expected, atol=1e-5)
    assert result.embeddings.dtype == np.float32 and result.truncated == [len(TEXTS)]
    assert result.fingerprint == style.wait(remote.info()).models[0]["fingerprint"]

    ids = np.array([style.wait(remote.tokenize(TEXTS[0], model="embedder")).tokens])
    for inputs in (TEXTS[0], ids):
        one = style.wait(remote.embed(inputs))
        np.testing.assert_allclose(one.embeddings, expected[:1], atol=1e-5)
        assert one.prompt_tokens == ids.size
    assert style.wait(remote.embed([], dimensions=8)).embeddings.shape == (0, 8)


def test_kept_vectors_are_searched_on_the_device(style, remote, expected):
    index = style.wait(remote.embed(TEXTS, keep=True)).embeddings
    query = style.wait(remote.embed(TEXTS[2], keep=True)).embeddings
    assert index.shape == expected.shape
    _, nearest = remote.topk(remote.gemm(query, index, trans_b=True), 3)
    assert style.wait(nearest.tolist()) == [np.argsort(-expected @ expected[2])[:3].tolist()]


@pytest.mark.parametrize("keep", [False, True])
def test_a_failure_is_raised_once(style, remote, keep):
    with pytest.raises(tensord.Error, match=r"too_large.*inputs\[1\].*set truncate"):
        style.wait(remote.embed(["a", LONG], keep=keep))
    style.wait(remote.sync())


def test_rerank(style, remote, folder):
    logits = np.ravel(EncoderReference(folder / "reranker").logits("the river", TEXTS))
    result = style.wait(remote.rerank("the river", iter(TEXTS), top_n=3, raw_scores=True))
    assert [each.index for each in result.results] == np.argsort(-logits)[:3].tolist()
    assert [score for _, score in result.results] == pytest.approx(sorted(logits)[:1:-1], abs=1e-4)
    assert style.wait(remote.rerank("a", ["b", LONG], truncate=True)).truncated == [1]


def test_embed_many(style, remote, expected):
    documents = [*TEXTS, LONG, None, *TEXTS]
    found = list(style.each(remote.embed_many(documents, batch_size=3, return_errors=True)))
    np.testing.assert_allclose(found[:5] + found[7:], [*expected, *expected], atol=1e-5)
    assert found[5].code == "too_large" and "documents[5] has" in found[5].message
    assert found[6].code == "invalid_argument" and "documents[6]" in found[6].message


def test_a_restart_loses_only_kept_vectors(style, folder, expected, device):
    with Service("--model", folder / "embedder", "--dtype", "f32", device=device) as service:
        remote = style.connect(service.address)
        kept = style.wait(remote.embed(TEXTS, keep=True)).embeddings
        service.restart()
        np.testing.assert_allclose(style.wait(remote.embed(TEXTS)).embeddings, expected, atol=1e-5)
        with pytest.raises(tensord.TensorsLost):
            style.wait(kept.numpy())


def test_the_example_prints_what_the_reranker_prefers(server, folder, tmp_path):
    passages = ["the mill", "by the river", "a tide came in", "over grey stones"]
    (tmp_path / "inner").mkdir()
    (tmp_path / "a.txt").write_text("\n\n".join(passages[:3]))
    (tmp_path / "inner/b.md").write_text(passages[3])
    printed = output_of(
        *(sys.executable, ROOT / "examples/search.py", tmp_path, "the tide"),
        TENSORD_ADDRESS=server.address,
        PYTHONPATH=":".join([str(ROOT / "clients/python"), *sys.path]),
    ).split("\n", 3)
    logits = np.ravel(EncoderReference(folder / "reranker").logits("the tide", passages))
    best = [passages[index] for index in np.argsort(-logits)[:3]]
    assert [line.split(": ")[-1] for line in printed[:3]] == best and printed[3].strip()
