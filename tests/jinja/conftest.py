import pytest

from tests.jinja.harness import Runner


@pytest.fixture(scope="module")
def runner():
    started = Runner()
    yield started
    started.close()
