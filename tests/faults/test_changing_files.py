"""A checkpoint that changes during its load is an error. Afterwards, its files do not matter."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensord
from tests.support import unets
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import BAD_CONFIGURATION, wait_until
from tests.support.kept import floats
from tests.support.process import is_sanitized, memory, needs_own_process, open_files
from tests.support.reference import Reference
from tests.support.tensor_wire import mappings

IDS = list(range(1, 41))


def cut_short(file):
    os.truncate(file, 100)


def overwrite(file):
    """Leaves the size and the modification time as they were."""
    before = file.stat()

    def write():
        with file.open("r+b") as opened:
            opened.seek(-4, os.SEEK_END)
            opened.write(bytes(4))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        return file.stat().st_ctime_ns != before.st_ctime_ns

    wait_until(write, "the file system's clock to move")


def load_while(faults, point, nth, daemon, source, change):
    """Makes the change while the load waits at its nth visit of `point`."""
    with daemon.client() as client, ThreadPoolExecutor(1) as pool:
        with point.stalled(nth):
            loading = pool.submit(client.load, str(source))
            wait_until(lambda: point.is_stalled or loading.done(), "the load")
            change()
        loading.result()


@pytest.mark.parametrize("change", [cut_short, overwrite])
def test_a_change_during_a_load_fails_it(start_daemon, faults, tmp_path, change):
    file = make_checkpoint(tmp_path) / "model.safetensors"
    daemon = start_daemon("--allow-load", tmp_path, **faults.options)
    with pytest.raises(tensord.Error, match=f"{file} .*changed while it was being read"):
        load_while(faults, faults.load, 1, daemon, tmp_path, lambda: change(file))

    with daemon.client() as client:
        assert client.info().models == []
        client.load(str(make_checkpoint(tmp_path)))


@pytest.mark.parametrize("change", [cut_short, overwrite])
def test_a_change_during_the_start_fails_it(start_daemon, faults, tmp_path, change):
    file = make_checkpoint(tmp_path) / "model.safetensors"
    with faults.load.stalled():
        daemon = start_daemon("--model", tmp_path, wait=False, **faults.options)
        faults.load.wait_for_stall()
        change(file)
    assert daemon.wait_for_exit() == BAD_CONFIGURATION
    assert "changed while it was being read" in daemon.log.partition(str(file))[2]


def test_a_file_that_is_renamed_over_one_does_not_disturb_its_load(start_daemon, faults, tmp_path):
    folder, newer = make_checkpoint(tmp_path / "m"), make_checkpoint(tmp_path / "newer", seed=1)
    expected = Reference(folder).token_logprobs(IDS)
    daemon = start_daemon("--allow-load", tmp_path, "--dtype", "f32", **faults.options)
    name = "model.safetensors"
    load_while(faults, faults.load, 1, daemon, folder, lambda: (newer / name).rename(folder / name))
    with daemon.client() as client:
        np.testing.assert_allclose(client.score(IDS).logprobs[1:], expected, rtol=0, atol=2e-4)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "net.safetensors"])
def test_a_change_at_any_point_gives_an_error_or_the_old_model(
    start_daemon, faults, tmp_path, name
):
    """The points are the loader's allocations."""
    make_checkpoint(tmp_path)
    unets.save(unets.random_weights(), tmp_path / "net.safetensors")
    file, point = tmp_path / name, faults.off_loop
    source, whole = file if file.suffix == ".safetensors" else tmp_path, file.read_bytes()
    daemon = start_daemon("--allow-load", tmp_path, **faults.options)

    def take_fingerprint():
        with daemon.client() as client:
            (model,) = client.info().models
            client.unload(model["name"])
            return model["fingerprint"]

    before = point.visits
    with daemon.client() as client:
        client.load(str(source))
    visits, expected, messages = point.visits - before, take_fingerprint(), []
    for nth in range(1, visits, visits // 8):
        try:
            load_while(faults, point, nth, daemon, source, lambda: cut_short(file))
            assert take_fingerprint() == expected
        except tensord.Error as error:
            assert name in error.message
            messages.append(error.message)
        file.write_bytes(whole)
    assert any("changed while it was being read" in message for message in messages)


@needs_own_process
def test_a_loaded_model_keeps_nothing_of_its_files(start_daemon, tmp_path):
    first, second = (make_checkpoint(tmp_path / name, shards=2) for name in ("first", "second"))
    net = unets.save(unets.random_weights(), tmp_path / "net.safetensors")
    daemon = start_daemon("--model", first, "--model", net, "--allow-load", tmp_path)
    x = floats(1, 2, 8, 8)

    with daemon.client() as client:

        def results():
            scores = [client.score(IDS, model=name).logprobs for name in ("first", "second")]
            weight = client.weight("first:h.0.mlp.c_fc.weight").numpy()
            return scores, weight.tobytes(), client.unet(x, model="net").numpy().tobytes()

        client.load(str(second))
        assert str(tmp_path) not in mappings(daemon) + open_files(daemon)
        before = results()
        for file in tmp_path.rglob("*.*"):
            os.truncate(file, 0)
        assert results() == before


@needs_own_process
def test_a_load_takes_little_more_memory_than_the_weights(start_daemon, tiny_checkpoint, tmp_path):
    config = {"n_embd": 1024, "n_head": 16, "n_layer": 2}
    folder = make_checkpoint(tmp_path, config=config, tokenizer=None)
    small, large = (
        start_daemon("--model", each, "--max-batch", 1) for each in (tiny_checkpoint, folder)
    )
    if is_sanitized(large):
        pytest.skip("a sanitizer's memory hides the daemon's")
    with large.client() as client:
        weights = client.info().devices[0]["weight_memory"]

    # The file has twice as many bytes as the weights.
    assert memory(large, "VmHWM") - memory(small, "VmHWM") < 1.3 * weights
