"""The clients of embeddings and of reranking, against MiniLM."""

import cohere
import numpy as np
import openai
import pytest
from langchain_openai import OpenAIEmbeddings

from tests.support.http import Http
from tests.support.published import MINILM, RERANKER

QUERY = "How many people live in Berlin?"
DOCUMENTS = ["Cats sleep all day.", "Berlin has 3.7 million inhabitants.", "Berlin has museums."]


@pytest.fixture
def url(vector_daemon):
    return Http(vector_daemon).url


@pytest.fixture
def expected(vector_daemon):
    with Http(vector_daemon) as web:
        return np.array(web.post("/embed", {"inputs": DOCUMENTS}).result)


@pytest.mark.parametrize("more", [{}, {"encoding_format": "float"}])
def test_openai_embeds(url, expected, more):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as api:
        reply = api.embeddings.create(model=MINILM, input=DOCUMENTS, **more)

    np.testing.assert_allclose([each.embedding for each in reply.data], expected, atol=1e-3)


def test_langchain_embeds_once_it_sends_text(url, expected):
    embedder = OpenAIEmbeddings(
        model=MINILM, base_url=f"{url}/v1", api_key="unused", check_embedding_ctx_length=False
    )

    np.testing.assert_allclose(embedder.embed_documents(DOCUMENTS), expected, atol=1e-3)
    assert np.argmax(expected @ embedder.embed_query(QUERY)) == 1


@pytest.mark.parametrize("client", [cohere.Client, cohere.ClientV2])
def test_cohere_reranks(url, client):
    reply = client(api_key="unused", base_url=url).rerank(
        model=RERANKER, query=QUERY, documents=DOCUMENTS, top_n=2
    )

    assert [result.index for result in reply.results] == [1, 2]
    assert reply.results[0].relevance_score > reply.results[1].relevance_score


def test_cohere_gets_its_documents_back(url):
    reply = cohere.Client(api_key="unused", base_url=url).rerank(
        query=QUERY, documents=[{"text": text} for text in DOCUMENTS], return_documents=True
    )
    assert reply.results[0].document.text == DOCUMENTS[1]
