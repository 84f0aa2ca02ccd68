"""What the build makes of the machine's libraries, toolkit and cards. Nothing is compiled."""

import os
import re
import subprocess

import pytest

from tests.support.daemon import PATIENCE, ROOT

AMPERE = ["80:sm_80"]
HOPPER = [*AMPERE, "90:sm_90"]


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.add("nvidia-smi", "echo 'NVIDIA-SMI has failed'; exit 9")

    def add(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def add_library(self, name, version):
        (self.folder / f"{name}.pc").write_text(f"Name: a\nDescription: a\nVersion: {version}\n")

    def add_nvcc(self, version, archs="80 86 90"):
        self.add(
            "nvcc",
            f"case $1 in --version) echo 'tools, release {version}, V{version}.1';;"
            f" *) printf 'compute_%s\\n' {archs};; esac",
        )

    def make(self, *args):
        env = {
            "PATH": f"{self.folder}:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": f"{self.folder}:{os.environ.get('PKG_CONFIG_PATH', '')}",
        }
        command = ["make", f"BUILD={self.folder}/build", *args]
        return subprocess.run(
            command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=PATIENCE
        )

    def targets(self, source, *args):
        """What nvcc would be asked for, each as the features' architecture and the code's."""
        done = self.make("-n", f"{self.folder}/build/obj/kernels/cuda/{source}.o", *args)
        assert done.returncode == 0, done.stderr
        return [
            ":".join(pair) for pair in re.findall(r"arch=compute_(\w+),code=(\w+)", done.stdout)
        ]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_old_libraries_are_refused_before_anything_is_compiled(machine):
    machine.add_library("libcurl", "7.81.0")
    machine.add_library("jansson", "2.13.1")
    machine.add_library("libuv", "1.43.0")
    done = machine.make("-j2", "CUDA=0")

    assert (done.returncode, done.stdout) == (2, "")
    assert "libcurl is version 7.81.0, and tensord needs 7.85.0 or newer" in done.stderr
    assert "jansson is version 2.13.1, and tensord needs 2.14 or newer" in done.stderr
    assert "libuv" not in done.stderr


def test_an_old_nvcc_is_refused_before_anything_is_compiled(machine):
    machine.add_nvcc("11.8")
    done = machine.make("-j2")

    assert (done.returncode, done.stdout) == (2, "")
    assert "is from CUDA 11.8, and tensord needs CUDA 12.0 or newer" in done.stderr
    assert machine.make("preflight", "CUDA=0").returncode == 0


def test_a_wrong_path_to_nvcc_is_named(machine):
    assert f"{machine.folder}/no does not run" in machine.make(f"NVCC={machine.folder}/no").stderr


def test_nvcc_12_0_gives_hopper_the_kernels_of_ampere(machine):
    machine.add_nvcc("12.0")

    assert machine.targets("ops/attention/flash.cu") == [*AMPERE, "80:sm_90", "80:compute_80"]
    assert "CUDA 12.1 builds theirs" in machine.make("preflight").stdout


@pytest.mark.parametrize(
    ("cards", "known", "newer"),
    [
        ("", "100 120", []),
        ("8.6 9.0", "100 120", []),
        ("12.0 7.5 12.0", "100 120", ["90:sm_120"]),
        ("12.0", "", []),
    ],
)
def test_a_newer_card_of_the_machine_is_built_for_where_nvcc_can(machine, cards, known, newer):
    machine.add_nvcc("12.10", f"75 80 86 90 {known}")
    if cards:
        machine.add("nvidia-smi", f"printf '%s\\n' {cards}")

    assert machine.targets("convert.cu") == [*HOPPER, *newer, "90:compute_90"]


def test_packages_are_built_for_newer_cards_which_get_no_code_of_90a(machine):
    machine.add_nvcc("13.0", "80 90 100 110 120")

    assert machine.targets("ops/attention/flash.cu", "deb", "-o", "deb") == [
        *AMPERE,
        "90a:sm_90a",
        "90:sm_100",
        "90:sm_120",
        "90:compute_90",
    ]


def test_the_architectures_can_be_named(machine):
    machine.add_nvcc("13.0")
    assert machine.targets("ops/attention/flash.cu", "CUDA_ARCHS=89") == [
        "89:sm_89",
        "89:compute_89",
    ]
