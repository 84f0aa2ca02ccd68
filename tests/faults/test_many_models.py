"""Each allocation fails once in a replace, a first use, an eviction and a reload."""

import pytest

from tests.faults import work
from tests.faults.sweep import Sweep
from tests.faults.test_failures import count_failures
from tests.faults.web import Request
from tests.faults.work import call
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon, reload

IDS = [1, 2, 3]


@pytest.fixture
def folder(tmp_path):
    """Its models have no tokenizer, whose allocations the sweep of `load` covers."""
    for name in ("one", "owner/two"):
        make_checkpoint(tmp_path / name, config=work.SMALL, tokenizer=None)
    return tmp_path


@pytest.mark.parametrize("over_http", [False, True], ids=["RPC", "HTTP"])
def test_calls(faults, faulty, models, folder, device, over_http):
    flags = "--model-folder", folder, "--allow-load", folder, "--max-models", 2
    rpc = [
        call("score", model="one", prompt=IDS),
        call("forward", model="owner/two", prompt=IDS, logits="last"),
        call("load", source=str(folder / "owner/two"), name="owner/two", replace=True),
        call("unload", name="owner/two"),
        call("list_models"),
    ]
    http = [
        Request("/v1/models/owner/two"),
        Request("/v1/completions", {"model": "one", "prompt": IDS, "max_tokens": 0}),
    ]
    calls = http if over_http else rpc
    with Daemon(*work.flags(models), *flags, device=device) as daemon:
        script = list(zip(calls, work.record(daemon, calls), strict=True))
    count_failures(faults, lambda: faulty(*flags), script, "allocation")


def test_sighup(faults, faulty, folder):
    config = folder / "one/config.json"
    (tokens := folder / "tokens").write_text("secret")
    sweep = Sweep(faults, faults.allocation)
    flags = "--model", config.parent, "--token-file", tokens

    with faulty(*flags) as daemon, daemon.client(token="secret") as client, sweep.blamed():
        expected = client.score(IDS, model="one").total
        for _ in sweep.rounds():
            config.write_text(config.read_text() + " ")
            with sweep.armed():
                reload(daemon)
            assert client.score(IDS, model="one").total == pytest.approx(expected, rel=1e-4)
    assert sweep.failures > 0
