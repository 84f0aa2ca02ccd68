"""Every fuzz target still builds, passes its seeds, and gets past its parser with them."""

import re
import subprocess
import tempfile

import pytest

from tests.fuzz.targets import ROOT, TARGETS, write_models, write_seeds
from tests.support.daemon import BUILD, PATIENCE, environment

MOST_SEEDS = 100


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return write_models(tmp_path_factory.mktemp("models"))


def test_every_target_has_seeds():
    assert set(TARGETS) == {path.stem for path in ROOT.glob("tests/fuzz/targets/*.c")}


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_pass(name, models, tmp_path):
    seeds = sorted(write_seeds(name, tmp_path / "seeds", MOST_SEEDS).iterdir())
    with tempfile.TemporaryDirectory() as scratch:  # short enough for a socket's path
        variables = {"FUZZ_MODELS": str(models), "TMPDIR": scratch}
        run = subprocess.run(
            [BUILD / "replayers" / name, *seeds],
            env=environment(variables),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
    assert run.returncode == 0, run.stderr[-3000:]
    inputs, accepted = map(int, re.findall(r"\d+", run.stdout))
    assert inputs == len(seeds)
    assert accepted > inputs / 2
