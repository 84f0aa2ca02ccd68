"""What can be tried of the container file with no container engine."""

import shutil
import subprocess

from docker.utils.build import exclude_paths
from dockerfile_parse import DockerfileParser

from tests.support.daemon import ROOT, environment
from tests.support.installing import unit_settings

with (ROOT / "deploy/container/Dockerfile").open("rb") as file:
    parser = DockerfileParser(fileobj=file)
    STEPS = [(step["instruction"], step["value"]) for step in parser.structure]
    IMAGE_ENV = dict(parser.envs)


def test_its_user_can_write_the_cache_of_kernels():
    cache = IMAGE_ENV["CUDA_CACHE_PATH"]
    user, group = dict(STEPS)["USER"].split(":")
    owned = dict(STEPS)["RUN"].partition(f"install -d -o {user} -g {group} ")[2]
    assert cache in owned.split()
    # What a step writes into a volume is dropped.
    assert STEPS.index(("VOLUME", cache)) > STEPS.index(("RUN", dict(STEPS)["RUN"]))

    unit = unit_settings(ROOT / "deploy/systemd/tensord.service")
    assert f"CUDA_CACHE_MAXSIZE={IMAGE_ENV['CUDA_CACHE_MAXSIZE']}" in unit["Environment"]


def test_the_build_stage_works_on_what_the_builder_is_sent(tmp_path):
    patterns = (ROOT / ".dockerignore").read_text().splitlines()
    for name in exclude_paths(ROOT, [line for line in patterns if not line.startswith("#")]):
        if (ROOT / name).is_file():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / name)
    assert not any((tmp_path / name).exists() for name in ["build", ".git", "tests"])

    steps = [value for _, value in STEPS]
    (command,) = [step for step in steps if step.startswith("make ")]
    (copy,) = [step for step in steps if step.startswith("--from=build ")]

    env = environment({"CUDA": "0", "CFLAGS": "-O0", "MAKEFLAGS": "", "BUILD": "build"})
    done = subprocess.run(
        command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(list(tmp_path.glob(copy.split()[1].removeprefix("/src/")))) == 1
