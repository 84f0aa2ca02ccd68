"""`make run`, and the script that installs packages."""

import shutil
import subprocess

import pytest

from tests.support.chats import make_chat_checkpoint
from tests.support.daemon import BUILD, PATIENCE, ROOT, environment


@pytest.fixture
def make_run(device):
    if not shutil.which("make"):
        pytest.skip("make is not installed")

    def run(*variables):
        # -o leaves the programs as they are: this make does not know the settings that built them.
        command = ["make", "-s", "-o", "programs", "run", f"BUILD={BUILD}", *variables]
        env = environment({"MAKEFLAGS": "", "TENSORD_DEVICE": device, "HF_HUB_OFFLINE": "1"})
        return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, timeout=PATIENCE)

    return run


@pytest.mark.parametrize(
    "prompt", ['It\'s "$5", `id` $(shell id) $( \\n # 100% * é;\nnext\n', "--help", "-", ""]
)
def test_run_takes_any_prompt(make_run, tiny_checkpoint, tmp_path, prompt):
    model = shutil.copytree(tiny_checkpoint, tmp_path / "it's a $model")
    done = make_run(f"MODEL={model}", f"PROMPT={prompt}")

    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(prompt.encode())
    assert b"tokens/s" in done.stderr
    assert done.stderr.endswith(b"tensord: stopped\n")


def test_run_answers_with_a_model_that_chats(make_run, tmp_path):
    done = make_run(f"MODEL={make_chat_checkpoint(tmp_path)}", "PROMPT=Why?")
    assert done.returncode == 0, done.stderr
    assert b"\n> Why?\n" in done.stderr and b"tokens/s" in done.stderr
    assert done.stdout and not done.stdout.startswith(b"Why?")


def test_run_says_why_the_daemon_did_not_start(make_run, tmp_path):
    done = make_run(f"MODEL={tmp_path}")
    assert done.returncode != 0
    assert b"config.json" in done.stderr


class Machine:
    """A PATH of stand-ins, on which pkg-config lacks libuv and msgpack. Nothing is installed."""

    def __init__(self, folder, *, user_id=0, offers="libmsgpack-dev"):
        self.folder = folder
        self.log = folder / "log"
        self.log.touch()
        for tool in ["grep", "env"]:
            (folder / tool).symlink_to(shutil.which(tool))
        for tool in ["cc", "c++", "systemd-socket-activate", "jq", "lz4", "zstd"]:
            self.add(tool, "")
        self.add("id", f"echo {user_id}")
        self.add("pkg-config", "case $2 in libuv | msgpack*) exit 1 ;; esac")
        self.add("apt-cache", f"[ $2 != {offers} ] || echo '  Candidate: 6.0'")
        self.add("apt-get", f'echo apt-get "$@" >>"{self.log}"')
        self.add("sudo", f'echo sudo >>"{self.log}"; "$@"')

    def add(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def packages(self, *args):
        command = [ROOT / "deploy/packages.sh", *args]
        return subprocess.run(
            command, env={"PATH": str(self.folder)}, capture_output=True, text=True
        )


@pytest.mark.parametrize("user_id, msgpack", [(0, "libmsgpack-dev"), (1000, "libmsgpack-c-dev")])
def test_only_what_is_missing_is_installed(tmp_path, user_id, msgpack):
    machine = Machine(tmp_path, user_id=user_id, offers=msgpack)
    done = machine.packages("build")

    assert done.returncode == 0, done.stderr
    assert f"Installing: libuv1-dev {msgpack}" in done.stdout
    assert f"--no-install-recommends libuv1-dev {msgpack}" in machine.log.read_text()
    assert ("sudo" in machine.log.read_text()) == (user_id != 0)


def test_a_check_installs_nothing(tmp_path):
    machine = Machine(tmp_path)
    done = machine.packages("--check", "build")

    assert done.returncode == 1
    assert "libuv1-dev libmsgpack-dev" in done.stderr
    assert machine.packages("test").returncode == 0
    assert machine.packages("typo", "test").returncode == 2
    assert machine.log.read_text() == ""


def test_without_sudo_it_says_what_to_run(tmp_path):
    machine = Machine(tmp_path, user_id=1000)
    (tmp_path / "sudo").unlink()
    done = machine.packages("build")

    assert (done.returncode, machine.log.read_text()) == (1, "")
    assert "As root, run: deploy/packages.sh build" in done.stderr
