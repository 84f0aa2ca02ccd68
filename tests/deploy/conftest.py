import pytest

from tests.support.installing import install
from tests.support.published import MINILM, SMOLLM2, find_model


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """Where `make install` has put everything."""
    return install(tmp_path_factory.mktemp("prefix"))


@pytest.fixture(scope="session")
def real_models():
    """The hub ids of a model that chats and of one that embeds. Both have been pulled."""
    for model in (SMOLLM2, MINILM):
        find_model(model)
    return SMOLLM2, MINILM
