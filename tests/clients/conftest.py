"""Daemons with real models. Every client is given their address, and sends nothing elsewhere."""

import os

import openai
import pytest

from tests.support.daemon import Daemon
from tests.support.http import HTTP, Http
from tests.support.published import MINILM, RERANKER, SMOLLM2, find_model

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false")


def _serve(sources, device):
    for source in sources:
        find_model(source)
    flags = [word for source in sources for word in ("--model", source)]
    with Daemon(*flags, "--max-context", 2048, *HTTP, device=device) as daemon:
        yield daemon


@pytest.fixture(scope="session")
def smollm2(device):
    yield from _serve([SMOLLM2], device)


@pytest.fixture(scope="session")
def vector_daemon(device):
    yield from _serve([MINILM, RERANKER], device)


@pytest.fixture(scope="session")
def options(smollm2):
    """What a client of OpenAI's needs to reach SmolLM2."""
    return {"base_url": f"{Http(smollm2).url}/v1", "api_key": "unused", "max_retries": 0}


@pytest.fixture
def api(options):
    with openai.OpenAI(**options) as client:
        yield client
