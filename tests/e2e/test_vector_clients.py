"""libtensord and tensorctl, against a daemon that embeds and reranks."""

import numpy as np
import pytest

from tests.support.c_programs import case_runner
from tests.support.corpus import BAD_LINES, as_lines, records, sentences, tensorctl
from tests.support.daemon import ROOT, Daemon
from tests.support.encoders import make_embedder, make_reranker
from tests.support.vectors import assert_same_vectors, embed, scores

LINES = sentences(300)


@pytest.fixture(scope="module")
def encoders(tmp_path_factory, device):
    folder = tmp_path_factory.mktemp("encoders")
    embedder = make_embedder(folder / "embedder", width=64, context=128)
    models = ["--model", embedder, "--model", make_reranker(folder / "reranker")]
    with Daemon(*models, "--dtype", "f32", device=device) as daemon:
        yield daemon


def test_libtensord(encoders, tmp_path):
    run_case = case_runner(ROOT / "tests/e2e/c_vectors.c", tmp_path)
    run_case("texts_and_ids_become_vectors", encoders.address)
    run_case("kept_vectors_feed_an_op", encoders.address)
    run_case("documents_come_back_best_first", encoders.address)


def test_tensorctl_embed(encoders, tmp_path):
    content = as_lines([*LINES[:100], "a " * 200, *LINES[100:]])
    command = ["embed", "-o", tmp_path / "v.npy"]
    _, messages = tensorctl(encoders.address, *command, input=content, status=BAD_LINES)

    vectors = np.load(tmp_path / "v.npy")
    assert np.isnan(vectors[100]).all() and "line 101: longer than the 128 tokens" in messages
    assert_same_vectors(np.delete(vectors, 100, axis=0), embed(encoders, LINES))


def test_tensorctl_rerank_takes_the_first_model_that_can(encoders):
    output, _ = tensorctl(encoders.address, "rerank", "the tide", input=as_lines(LINES))
    found = {each["text"]: each["rerank"]["score"] for each in records(output)}

    assert list(found.values()) == sorted(found.values(), reverse=True)
    wanted = scores(encoders, "the tide", LINES)
    assert [found[line] for line in LINES] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["score"], "score"),
        (["embed", "--model=reranker"], "it can rerank"),
        (["embed", "--dimensions=999"], "dimensions is 999"),
        (["embed", "--prompt-name=none"], "prompt_name is"),
    ],
)
def test_a_mistake_is_named_once(encoders, args, message):
    output, messages = tensorctl(encoders.address, *args, input=b"a\nb\n", status=1)
    assert output == b"" and message in messages and messages.count("\n") == 1
