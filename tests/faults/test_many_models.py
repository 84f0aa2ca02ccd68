"""Each allocation fails once in a replace, a first use, an eviction and a reload."""

import shutil

import pytest

from tests.faults import work
from tests.faults.sweep import Sweep
from tests.faults.test_failures import count_failures
from tests.faults.web import Request, complete
from tests.faults.work import PROSE, call
from tests.support.daemon import Daemon, reload


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("folder")
    for name in ("one", "owner/two"):
        shutil.copytree(models / "sharded", folder / name)
    return folder


@pytest.mark.parametrize("name", ["replace", "first use", "first use over HTTP"])
def test_calls(faults, faulty, models, folder, device, name):
    flags = "--model-folder", folder, "--max-models", 2
    calls = {
        "replace": [
            call("load", source=str(models / "small"), replace=True),
            call("score", prompt=PROSE),
        ],
        "first use": [
            call("score", model="one", prompt=PROSE),
            call("forward", model="owner/two", prompt=[1], logits="last"),
            call("list_models"),
        ],
        "first use over HTTP": [
            complete(model="one", prompt="A"),
            Request("/tokenize", {"model": "owner/two", "prompt": "A"}),
            Request("/v1/models/one"),
        ],
    }[name]
    with Daemon(*work.flags(models), *flags, device=device) as daemon:
        script = list(zip(calls, work.record(daemon, calls), strict=True))
    count_failures(faults, lambda: faulty(*flags), script, "allocation")


def test_sighup(faults, faulty, models, tmp_path):
    config = shutil.copytree(models / "sharded", tmp_path / "own") / "config.json"
    (tokens := tmp_path / "tokens").write_text("secret")
    sweep = Sweep(faults, faults.allocation)
    flags = "--model", config.parent, "--token-file", tokens

    with faulty(*flags) as daemon, daemon.client(token="secret") as client, sweep.blamed():
        expected = client.score(PROSE, model="own").total
        for _ in sweep.rounds():
            config.write_text(config.read_text() + " ")
            with sweep.armed():
                reload(daemon)
            assert client.score(PROSE, model="own").total == pytest.approx(expected, rel=1e-4)
    assert sweep.failures > 0
