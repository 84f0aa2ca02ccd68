"""The routes that embed and rerank, against what RPC gives for the same call."""

import base64

import numpy as np
import openai
import pytest

from tests.support.daemon import Daemon
from tests.support.encoders import make_embedder, make_reranker
from tests.support.http import HTTP, Http
from tests.support.metrics import scrape, total
from tests.support.openai_types import assert_has_type
from tests.support.vectors import assert_same_vectors, call, embed, vectors_of

TEXTS = ["the cat sat on the mat", "", "你好世界", 'hello "world"\n']
QUERY = "what is in the world"
LONG = "hello " * 100


@pytest.fixture(scope="module")
def served(tmp_path_factory, tiny_checkpoint, device):
    """The first model can do neither."""
    root = tmp_path_factory.mktemp("vectors")
    folders = [
        tiny_checkpoint,
        make_embedder(root / "embedder", width=200, context=64, modules={"normalize": False}),
        make_reranker(root / "reranker", context=64),
    ]
    models = [word for folder in folders for word in ("--model", folder)]
    limits = ("--max-send-memory", "1M")
    with Daemon(*models, "--dtype", "f32", *limits, *HTTP, device=device) as running:
        yield running


@pytest.fixture
def web(served):
    with Http(served) as connected:
        yield connected


def embeddings(web, **fields):
    return [each["embedding"] for each in web.post("/v1/embeddings", fields).result["data"]]


def test_embeddings_have_openais_form(web, served):
    expected = call(served, "embed", inputs=TEXTS)
    result = web.post("/v1/embeddings", {"input": TEXTS, "user": "u"}).result

    assert_has_type(openai.types.CreateEmbeddingResponse, result)
    assert [each["index"] for each in result["data"]] == [0, 1, 2, 3]
    assert_same_vectors([each["embedding"] for each in result["data"]], vectors_of(expected))
    assert result["model"] == "embedder"
    assert set(result["usage"].values()) == {expected["prompt_tokens"]}


@pytest.mark.parametrize("dimensions", [1, 2, 3, 129, None])
def test_floats_and_base64_have_the_same_bits(web, dimensions):
    fields = {"input": TEXTS[0], "dimensions": dimensions}
    (floats,), (text,) = (embeddings(web, **fields, encoding_format=f) for f in ("float", "base64"))

    assert len(floats) == (dimensions or 200)
    assert base64.b64decode(text, validate=True) == np.array(floats, "<f4").tobytes()


def test_each_form_of_input(web, served):
    ids = web.post("/tokenize", {"prompt": TEXTS[0], "model": "embedder"}).result["tokens"]
    (vector,) = embed(served, TEXTS[:1])

    for given, count in [(TEXTS[0], 1), (ids, 1), ([ids, ids], 2), (TEXTS[:1] * 1000, 1000)]:
        assert_same_vectors(embeddings(web, input=given), [vector] * count)
    assert embeddings(web, input=[]) == web.post("/embed", {"inputs": []}).result == []


def test_embed_normalizes_unless_told_not_to(web, served):
    fields = {"inputs": [*TEXTS, LONG], "truncate": True}
    plain = web.post("/embed", fields | {"normalize": False, "truncation_direction": "Right"})

    assert_same_vectors(plain.result, embed(served, **fields))
    assert_same_vectors(web.post("/embed", fields).result, embed(served, **fields, normalize=True))


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank", "/rerank"])
def test_a_ranking_has_coheres_form(web, served, path):
    expected = call(served, "rerank", query=QUERY, documents=TEXTS, top_n=3)
    fields = {"query": QUERY, "documents": [{"text": TEXTS[0]}, *TEXTS[1:]], "top_n": 3}
    result = web.post(path, fields | {"return_documents": True}).result

    assert result["usage"] == {"total_tokens": expected["prompt_tokens"]}
    assert result["results"] == [
        {
            "index": each["index"],
            "relevance_score": pytest.approx(each["score"], abs=1e-4),
            "document": {"text": TEXTS[each["index"]]},
        }
        for each in expected["results"]
    ]
    assert web.post(path, fields).result["results"][0].keys() == {"index", "relevance_score"}


def test_a_ranking_of_texts_is_a_plain_list(web, served):
    options = {"query": QUERY, "raw_scores": True, "truncate": True}
    texts = [*TEXTS, LONG]
    result = web.post("/rerank", options | {"texts": texts, "return_text": True}).result

    assert result == [
        each | {"score": pytest.approx(each["score"], abs=1e-4), "text": texts[each["index"]]}
        for each in call(served, "rerank", documents=texts, **options)["results"]
    ]


def test_coheres_limit_on_documents_cuts_them_to_fit(web):
    fields = {"query": QUERY, "documents": [LONG], "max_tokens_per_doc": 4096}
    assert web.post("/v2/rerank", fields).result["usage"] == {"total_tokens": 64}


RANK = {"query": QUERY, "documents": TEXTS}


@pytest.mark.parametrize(
    ("path", "fields", "param", "cause"),
    [
        ("/v1/embeddings", {}, "input", "is required"),
        ("/v1/embeddings", {"input": ["a", LONG]}, "input[1]", "set truncate"),
        ("/v1/embeddings", {"input": ["a", 5]}, "input[1]", "expected a string"),
        ("/v1/embeddings", {"input": [[15339, 1917]]}, "input[0]", "check_embedding_ctx_length"),
        ("/v1/embeddings", {"input": "a", "dimensions": 201}, "dimensions", "200"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "int8"}, "encoding_format", "base64"),
        ("/v1/embeddings", {"input": "a", "model": "tiny"}, "model", "cannot embed"),
        ("/v1/embeddings", {"input": ["a"] * 2000}, None, "max_send_memory"),
        ("/embed", {"inputs": LONG}, "inputs[0]", "set truncate"),
        ("/embed", {"inputs": "a", "truncation_direction": "left"}, "truncation_direction", "end"),
        ("/v1/rerank", RANK | {"documents": [{"title": "a"}]}, "documents[0]", '{"text"'),
        ("/v1/rerank", RANK | {"rank_fields": ["title"]}, "rank_fields", "only"),
        ("/v2/rerank", RANK | {"max_tokens_per_doc": 63}, "max_tokens_per_doc", "at least 64"),
        ("/rerank", {"query": QUERY, "texts": ["a", LONG]}, "texts[1]", "set truncate"),
        ("/v1/completions", {"model": "embedder"}, "model", "it can embed"),
    ],
)
def test_a_bad_request_names_its_field(web, path, fields, param, cause):
    refused = web.post(path, fields)

    assert (refused.status, refused.json["error"]["param"]) == (400, param)
    assert cause in refused.failure[2]


def test_the_models_list_their_tasks(web):
    tasks = {model["id"]: model["tasks"] for model in web.get("/v1/models").result["data"]}
    assert tasks == {"tiny": ["generate", "score"], "embedder": ["embed"], "reranker": ["rerank"]}


def test_the_metrics_count_texts_and_tokens(web):
    before = scrape(web)
    embedded = web.post("/v1/embeddings", {"input": TEXTS}).result
    ranked = web.post("/v1/rerank", RANK | {"top_n": 1}).result
    after = scrape(web)

    for method, result in [("embed", embedded), ("rerank", ranked)]:
        assert [
            total(after, name, method=method) - total(before, name, method=method)
            for name in ("method_inputs_total", "method_input_tokens_total")
        ] == [len(TEXTS), result["usage"]["total_tokens"]]
