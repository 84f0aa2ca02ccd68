"""The options and fixtures that all end-to-end tests share."""

import ctypes
import gc
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.ops.harness import Runner  # noqa: E402
from tests.support.chats import chat_models  # noqa: E402
from tests.support.checkpoints import make_checkpoint  # noqa: E402
from tests.support.daemon import Daemon  # noqa: E402
from tests.support.faults import Faults  # noqa: E402
from tests.support.http import HTTP, Http  # noqa: E402
from tests.support.load import wait_for_idle  # noqa: E402
from tests.support.styles import STYLES  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where every daemon runs: cpu or cuda")
    parser.addoption("--huge", action="store_true", help="run ops on more than 2^31 elements too")
    parser.addoption("--whole-gpu", action="store_true", help="let tests fill the GPU's memory")


def pytest_collection_finish():
    """Spares the tests from scanning what was collected, and from faulting in each large array."""
    trim_threshold, mmap_max = -1, -4  # from malloc.h
    libc = ctypes.CDLL(None)
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, 1 << 30)
    gc.freeze()


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(scope="session")
def op_runner(device):
    """Runs ops with no daemon."""
    runner = Runner(device)
    yield runner
    runner.close()


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("checkpoints") / "tiny")


@pytest.fixture(scope="session")
def daemon(tiny_checkpoint, device):
    """One daemon for the whole run. It serves the model "tiny" in f32."""
    with Daemon("--model", tiny_checkpoint, "--dtype", "f32", *HTTP, device=device) as running:
        yield running


@pytest.fixture(scope="session")
def chat_daemon(tmp_path_factory, device):
    """It serves a model in f32 for each template of tests/support/chats.py."""
    models = chat_models(tmp_path_factory.mktemp("chats"))
    with Daemon(*models, "--dtype", "f32", *HTTP, device=device) as running:
        yield running


@pytest.fixture(autouse=True)
def idle_daemon(request):
    """The work of a test that has hung up ends a moment later, and would count as the next's."""
    if "daemon" in request.fixturenames:
        wait_for_idle(request.getfixturevalue("daemon"))


@pytest.fixture
def client(daemon):
    with daemon.client() as connected:
        yield connected


@pytest.fixture(params=STYLES)
def style(request):
    """Runs a test with the blocking Python client, and again with asyncio's."""
    with request.param() as made:
        yield made


@pytest.fixture
def web(daemon):
    with Http(daemon) as connected:
        yield connected


@pytest.fixture
def start_daemon(device):
    """Starts daemons of the test's own. It takes Daemon's arguments, and stops them at the end."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(
            Daemon(*args, **{"device": device, **options})
        )


@pytest.fixture
def faults():
    """Fails or stalls a daemon that is started with `**faults.options`."""
    with Faults() as controls:
        yield controls
