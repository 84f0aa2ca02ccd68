"""examples/compress.py gives back the very text, or an error."""

import dataclasses
import subprocess
import sys

import pytest

from examples import compress
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import ROOT, Daemon, environment
from tests.support.published import PROSE
from tests.support.traffic import other_traffic

TEXT = "The cat sat on the mat."


def run(daemon, command, data):
    return subprocess.run(
        [sys.executable, ROOT / "examples/compress.py", command],
        input=data,
        capture_output=True,
        env=environment(
            {"TENSORD_ADDRESS": daemon.address, "PYTHONPATH": f"{ROOT}/clients/python"}
        ),
    )


@pytest.fixture(scope="module")
def served(tiny_checkpoint, device):
    flags = ["--model", tiny_checkpoint, "--dtype", "f32", "--threads", 2, "--deterministic"]
    with Daemon(*flags, device=device) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def packed(served):
    return run(served, "encode", TEXT.encode()).stdout


@pytest.fixture
def own_client(served):
    with served.client() as client:
        yield client


def test_a_text_comes_back_beside_other_work(served):
    text = f"{PROSE[:500]}\r\nnaïve 🙂 <|endoftext|>".encode()
    with other_traffic(served, "tiny", 4):
        assert run(served, "decode", run(served, "encode", text).stdout).stdout == text
    empty = run(served, "decode", run(served, "encode", b"").stdout)
    assert (empty.returncode, empty.stdout) == (0, b"")


def test_it_needs_a_deterministic_daemon(daemon):
    assert b"needs a daemon with --deterministic" in run(daemon, "encode", b"a").stderr


def test_the_name_and_the_threads_do_not_matter(start_daemon, tmp_path, packed):
    same = make_checkpoint(tmp_path / "other")
    daemon = start_daemon("--model", same, "--dtype", "f32", "--threads", 1, "--deterministic")
    assert run(daemon, "decode", packed).stdout == TEXT.encode()


@pytest.mark.parametrize("seed, dtype, named", [(1, "f32", "model"), (0, "f16", "dtype")])
def test_another_model_or_dtype_is_named(start_daemon, tmp_path, packed, seed, dtype, named):
    model = make_checkpoint(tmp_path / "tiny", seed=seed)
    daemon = start_daemon("--model", model, "--dtype", dtype, "--deterministic")
    result = run(daemon, "decode", packed)
    assert (result.returncode, result.stdout) == (1, b"")
    assert f"encoded with another {named}." in result.stderr.decode()


@pytest.mark.parametrize("named", ["release", "kind of device"])
def test_another_release_or_device_is_named(own_client, packed, monkeypatch, named):
    info = own_client.info()
    devices = [info.devices[0] | {"description": "another"}]
    change = {"version": "99.0.0"} if named == "release" else {"devices": devices}
    monkeypatch.setattr(own_client, "info", lambda: dataclasses.replace(info, **change))
    with pytest.raises(SystemExit, match=f"encoded with another {named}"):
        compress.Compressor(own_client).decode(packed)


def test_every_cut_and_every_flipped_bit_is_an_error(own_client, packed):
    compressor = compress.Compressor(own_client)
    number = int.from_bytes(packed, "big")
    flipped = [(number ^ 1 << bit).to_bytes(len(packed), "big") for bit in range(8 * len(packed))]
    for data in [*(packed[:size] for size in range(len(packed))), *flipped, packed * 2]:
        with pytest.raises(SystemExit, match="damaged"):
            compressor.decode(data)


def test_another_text_under_the_same_conditions_is_an_error(own_client, packed, monkeypatch):
    detokenize = own_client.detokenize
    monkeypatch.setattr(own_client, "detokenize", lambda tokens: detokenize(tokens[::-1]))
    with pytest.raises(SystemExit, match="does not compute the same bits"):
        compress.Compressor(own_client).decode(packed)
