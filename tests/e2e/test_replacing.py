"""`load` with `replace`, and SIGHUP: a model gets new weights, and no call fails."""

import os
import shutil
import signal

import numpy as np
import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.corpus import tensorctl
from tests.support.crowd import PROMPT, Crowd, replies_of
from tests.support.daemon import WRAPPER, reload, wait_until
from tests.support.http import HTTP, Http
from tests.support.kept import Kept, node, refusal
from tests.support.load import ENDLESS, start_endless, state, wait_for_state
from tests.support.reference import Reference
from tests.support.two_devices import assert_both_serve, twice
from tests.support.wire import Wire, request

IDS = list(range(1, 71))
SMALL = {"n_embd": 64, "n_head": 1, "n_layer": 1}

needs_signals = pytest.mark.skipif(bool(WRAPPER), reason="the process is the wrapper's")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("versions")
    for seed, name in enumerate("abc"):
        make_checkpoint(root / name, seed=seed, config=SMALL)
    cut = make_checkpoint(root / "cut", config=SMALL) / "model.safetensors"
    cut.write_bytes(cut.read_bytes()[:-1000])
    return root


@pytest.fixture
def start(start_daemon, root):
    return lambda *args, **options: start_daemon(
        "--allow-load", root, "--dtype", "f32", "--model", f"m={root / 'a'}", *args, **options
    )


def served(client):
    return [(model["name"], os.path.basename(model["source"])) for model in client.info().models]


def assert_serves(client, folder, **options):
    """The context would come from the prefix cache, if that outlived its model."""
    logprobs = client.score(IDS[65:], context=IDS[:65], **options).logprobs
    assert logprobs == pytest.approx(list(Reference(folder).token_logprobs(IDS)[64:]), abs=1e-4)


def publish(version, folder):
    """Puts other weights into a checkpoint folder, as a trainer would."""
    shutil.copy(version / "model.safetensors", folder / "new.tmp")
    os.replace(folder / "new.tmp", folder / "model.safetensors")


# ---- replace ----


def test_a_model_keeps_its_place_and_nothing_else(start, root, device):
    daemon = start("--model", root / "c", device=twice(device))
    with daemon.client() as client:
        kept = Kept(client)
        kept.define([], [node("add", ["m:h.0.mlp.c_fc.weight", 0], "y")], ["y"])
        before = state(daemon)["weight_memory"]
        for folder in (root / "a", root / "b"):
            client.load(folder, name="m", replace=True)
            assert served(client) == [("m", folder.name), ("c", "c")]
            assert_both_serve(client, folder)
            assert client.score(IDS).fingerprint == client.info().models[0]["fingerprint"]
            np.testing.assert_array_equal(
                kept.run(), Reference(folder).weights["h.0.mlp.c_fc.weight"]
            )
        wait_for_state(daemon, weight_memory=before)


def test_open_calls_end_on_the_old_model_and_replaces_take_turns(start, root):
    daemon = start("--max-models", 1)
    one = state(daemon)["weight_memory"]
    with daemon.client() as client, Wire(daemon.address) as wire:
        with start_endless(daemon):
            client.load(root / "b", name="m", replace=True)
            assert_serves(client, root / "b")
            assert state(daemon)["weight_memory"] == 2 * one

            # Only one model more than max_models is ever held, so these wait.
            wire.send(
                *(
                    request(id, "load", name="m", source=str(root / source), replace=True)
                    for id, source in enumerate("acb")
                ),
                request(3, "cancel", id=2),
            )
            responses = wire.responses(2)
            assert (responses[2][0]["code"], responses[3]) == ("cancelled", (None, True))
            assert served(client) == [("m", "b")]
        assert wire.responses(2) == {0: (None, None), 1: (None, None)}
        assert_serves(client, root / "c")
        wait_for_state(daemon, weight_memory=one)


def test_a_failed_replace_leaves_the_old_model(start, root, tmp_path):
    with start().client() as client:
        for source, code in ((root / "cut", "invalid_argument"), (root / "none", "not_found")):
            refusal(code, client.load, source, name="m", replace=True)
        refusal("invalid_argument", client.load, tmp_path, name="m", replace=True)
        assert "Set replace" in refusal("invalid_argument", client.load, root / "b", name="m")
        assert_serves(client, root / "a")


def test_a_replace_needs_room_beside_a_full_kv_cache(start, root):
    first = state(start(device="cpu"))
    daemon = start("--kv-memory", first["memory"] - 3 * first["weight_memory"] // 2, device="cpu")
    with daemon.client() as client:
        assert "no room" in refusal(
            "out_of_memory", client.load, root / "b", name="m", replace=True
        )
        assert_serves(client, root / "a")


def test_a_source_works_as_a_name(start, root, style):
    daemon = start()
    with daemon.client() as client:
        client.load(root / "a", replace=True, max_context=64)
        assert [(each["name"], each["context"]) for each in client.info().models] == [("m", 64)]
        style.wait(
            style.connect(daemon.address).load(root / "b", name=str(root / "a"), replace=True)
        )
        client.load(root / "c", replace=True)  # there is nothing to replace
        assert served(client) == [("m", "b"), ("c", "c")]
        client.unload(str(root / "b"))
        assert served(client) == [("c", "c")]


def test_tensorctl(start, root):
    daemon = start()
    tensorctl(daemon.address, "load", f"m={root / 'b'}", status=1)
    tensorctl(daemon.address, "load", "--replace", f"m={root / 'b'}")
    with daemon.client() as client:
        assert_serves(client, root / "b")


def test_a_wrong_name_suggests_the_right_one(start, root):
    with start().client() as client:
        for name in ("gpt2-large", "SmolLM2-135M", "openai/gpt2"):
            client.load(root / "b", name=name)
        for wrong, right in {
            "gpt2": "openai/gpt2",
            "smollm2_135m": "SmolLM2-135M",
            "HuggingFaceTB/SmolLM2-135M": "SmolLM2-135M",
            "SmolLM2-153M": "SmolLM2-135M",
            "smol": "SmolLM2-135M",
            "gpt2-larg": "gpt2-large",
        }.items():
            assert f"did you mean '{right}'?" in refusal(
                "not_found", client.score, IDS, model=wrong
            )
        assert "did you mean" in refusal("not_found", client.unload, "gpt2")
        for wrong in ("llama", "x", "/", "y" * 100_000):
            assert "did you mean" not in refusal("not_found", client.score, IDS, model=wrong)


# ---- SIGHUP ----


@needs_signals
def test_sighup_reloads_what_has_changed(start_daemon, root, tmp_path):
    own, loaded = (shutil.copytree(root / "a", tmp_path / name) for name in ("own", "in/loaded"))
    (link := tmp_path / "current").symlink_to(root / "a")
    flags = "--model", own, "--model", link, "--allow-load", loaded.parent, "--dtype", "f32"
    daemon = start_daemon(*flags)
    with daemon.client() as client:
        client.load(loaded, max_context=96)
        (own / "training.log").write_text("step 1")
        assert "new files: 0 of 3" in reload(daemon)

        publish(root / "b", own)
        assert "new files: 1 of 3" in reload(daemon)
        assert_serves(client, root / "b")

        publish(root / "c", loaded)
        link.unlink()
        link.symlink_to(root / "b")
        assert "new files: 2 of 3" in reload(daemon)
        assert_serves(client, root / "b", model="current")
        assert_serves(client, root / "c", model="loaded")
        assert client.info().models[2]["context"] == 96

        # Each failure is its model's alone, and a client's model stays within --allow-load.
        publish(root / "cut", own)
        (loaded / "model.safetensors").unlink()
        (loaded / "model.safetensors").symlink_to(root / "a/model.safetensors")
        link.unlink()
        link.symlink_to(root / "c")
        log = reload(daemon)
        assert "the old model stays: model own" in log and "leads outside" in log
        assert_serves(client, root / "b")
        assert_serves(client, root / "c", model="loaded")
        assert_serves(client, root / "c", model="current")


@needs_signals
def test_sigterm_does_not_wait_for_a_reload(start_daemon, root, tmp_path):
    folder = shutil.copytree(root / "a", tmp_path / "m")
    daemon = start_daemon("--model", folder)
    with start_endless(daemon):
        publish(root / "b", folder)
        reload(daemon)
        publish(root / "c", folder)
        daemon.process.send_signal(signal.SIGHUP)  # it waits for the first model to leave
        wait_for_state(daemon, open_calls=2)
        daemon.process.send_signal(signal.SIGTERM)
        daemon.wait_for_log("stopping on SIGTERM")
    assert daemon.wait_for_exit() == 0, daemon.log
    assert daemon.log.count("replaced") == 1


@needs_signals
def test_sighup_reads_the_tokens_again(start, tmp_path):
    (tokens := tmp_path / "tokens").write_text("gone\nstays\n")
    daemon = start("--token-file", tokens, *HTTP)

    with daemon.client(token="stays") as stays, Wire(daemon.address) as gone, Http(daemon) as web:
        gone.send(request(0, "auth", token="gone"), request(1, "score", **ENDLESS))
        assert gone.responses(1) == {0: (None, None)}
        wait_until(lambda: stays.info().devices[0]["running"] == 1)
        web.connection.putrequest("POST", "/tokenize")
        web.connection.putheader("Authorization", "Bearer gone")
        web.connection.putheader("Content-Length", "15")
        web.connection.endheaders(b'{"prompt":')
        with Http(daemon) as other:  # by its answer, the daemon has read what came before
            assert other.get("/v1/models", {"Authorization": "Bearer gone"}).status == 200

        tokens.write_text("")
        assert "the old tokens stay: token file" in reload(daemon)
        assert stays.info().stats["open_calls"] == 1

        tokens.write_text("new\n# a comment\nnewer\nstays\n")
        assert "tokens in the token file: 3" in reload(daemon)
        assert "no longer in the daemon's token file" in str(gone.receive())
        web.connection.send(b'"hi"}')
        assert web.receive().failure[:2] == (401, "unauthenticated")
        refusal("unauthenticated", lambda: daemon.client(token="gone").ping())
        wait_until(lambda: stays.info().stats["open_calls"] == 0)
        with daemon.client(token="newer") as client:
            assert client.ping() == "pong"


@needs_signals
def test_a_user_is_a_token_and_not_a_line_of_the_file(start, tmp_path):
    (tokens := tmp_path / "tokens").write_text("gone\nstays\n")
    daemon = start("--token-file", tokens)

    def cached_tokens(token):
        with daemon.client(token=token) as client:
            before = client.info().stats["cached_tokens"]
            client.generate(IDS, max_tokens=1)
            return client.info().stats["cached_tokens"] - before

    assert [cached_tokens(token) for token in ("gone", "stays")] == [0, 0]
    tokens.write_text("new\nnewer\nstays\n")
    reload(daemon)
    assert [cached_tokens(token) for token in ("new", "newer", "stays")] == [0, 0, 64]


# ---- Under load ----


@needs_signals
def test_32_clients_see_whole_models_through_20_reloads(start_daemon, root, tmp_path):
    versions = [root / name for name in "abc"]
    folder = shutil.copytree(versions[0], tmp_path / "m")
    daemon = start_daemon("--model", folder, "--allow-load", tmp_path, "--dtype", "f32", *HTTP)

    with daemon.client() as client, Crowd(daemon, replies_of(versions), ["m"]) as crowd:
        for turn in range(1, 21):
            publish(versions[turn % 3], folder)
            if turn % 2:
                assert "new files: 1 of 1" in reload(daemon)
            else:
                client.load(folder, replace=True)
            assert crowd.identify(client.generate(PROMPT, **crowd.SETTINGS)) == turn % 3
            crowd.wait_for_reply("m", turn % 3)
    assert daemon.log.count("model m: replaced") == 20
