"""--model-folder: models are loaded on their first use, and evicted when room is short."""

import json
import shutil
import socket

import numpy as np
import pytest

from tests.support.chats import make_chat_checkpoint
from tests.support.checkpoints import make_checkpoint
from tests.support.corpus import tensorctl
from tests.support.crowd import Crowd, replies_of
from tests.support.daemon import failed_start
from tests.support.encoders import make_embedder
from tests.support.families import decoder
from tests.support.gguf_files import write_gguf
from tests.support.http import HTTP, Http
from tests.support.hub_cache import cache_model
from tests.support.kept import Kept, refusal, unpacked
from tests.support.load import start_endless, state, wait_for_idle, wait_for_state
from tests.support.metrics import scrape
from tests.support.reference import Reference
from tests.support.wire import Wire, request

IDS = list(range(1, 20))
SMALL = {"n_embd": 64, "n_head": 1, "n_layer": 1}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for seed, name in enumerate("abc"):
        make_checkpoint(root / name, seed=seed, config=SMALL)
    return root


@pytest.fixture
def start(start_daemon, root):
    return lambda *args, folder=root, **options: start_daemon(
        "--model-folder", folder, "--dtype", "f32", *HTTP, *args, **options
    )


def loaded(client):
    return sorted(model["name"] for model in client.info().models)


def assert_serves(client, name, folder):
    logprobs = client.score(IDS, model=name).logprobs[1:]
    assert logprobs == pytest.approx(list(Reference(folder).token_logprobs(IDS)), abs=1e-4)


def score(id, model, **args):
    return request(id, "score", prompt=IDS, model=model, **args)


# ---- Names ----


def test_each_layout_is_listed_and_served(start, root, tmp_path):
    folder = tmp_path / "folder"
    llama = make_checkpoint(
        tmp_path / "llama", config=decoder("llama", 64, 2, 1, num_hidden_layers=1)
    )
    make_chat_checkpoint(folder / "run/checkpoint-500")
    make_embedder(folder / "embedder")
    cache_model(folder, root / "a", "owner/tiny", shares_blobs=True)
    (folder / "studio/repo").mkdir(parents=True)
    write_gguf(folder / "single.gguf", llama)
    shutil.copy(folder / "single.gguf", folder / "studio/repo/model-F32.gguf")
    shutil.copytree(root / "a", folder / ".hidden")
    (folder / "vision").mkdir()
    (folder / "vision/config.json").write_text('{"model_type": "vit"}')
    (folder / "notes.txt").write_text("not a model")
    expected = {
        "embedder": ["embed"],
        "owner/tiny": ["generate", "score"],
        "run/checkpoint-500": ["generate", "chat", "score"],
        "single": ["generate", "score"],
        "studio/repo:F32": ["generate", "score"],
    }

    daemon = start(folder=folder)
    with daemon.client() as client, Http(daemon) as web:
        before = client.list_models()
        assert {model["name"]: model["tasks"] for model in before} == expected
        cards = web.get("/v1/models").result["data"]
        assert [(card["id"], card["loaded"]) for card in cards] == [(n, False) for n in expected]
        assert web.get("/v1/models/owner/tiny").result == cards[1]
        assert "did you mean 'owner/tiny'" in web.get("/v1/models/tiny").failure[2]
        assert "A call to it says why" in web.get("/v1/models/vision").failure[2]
        assert "has no weights" in refusal("not_found", client.score, IDS, model="vision")
        assert (loaded(client), web.get("/health").status) == ([], 200)

        messages = [{"role": "user", "content": "hi"}]
        chat = {"model": "run/checkpoint-500", "messages": messages, "max_tokens": 2}
        assert web.post("/v1/chat/completions", chat | {"stream": True}).events[-1] == "[DONE]"
        assert web.post("/v1/embeddings", {"model": "embedder", "input": "hi"}).result["data"]
        assert web.get("/tokenizer_info?model=single").status == 200
        assert_serves(client, str(folder / "models--owner--tiny"), root / "a")
        assert client.score(IDS, model="studio/repo").count > 0
        after = sorted(client.list_models(), key=lambda model: model["name"])
        assert after == [model | {"loaded": True} for model in before]
        refusal("not_found", client.score, IDS, model=".hidden")


def test_a_folder_may_be_a_model_itself(start, root, tmp_path):
    entry = cache_model(tmp_path, root / "b", shares_blobs=True).parents[1]
    with start("--model-folder", entry, folder=root / "a").client() as client:
        assert [model["name"] for model in client.list_models()] == ["a", "owner/tiny"]
        assert_serves(client, "owner/tiny", root / "b")


def test_a_model_that_is_added_later_is_found(start, root, tmp_path):
    with start(folder=tmp_path).client() as client:
        assert "in the model folder: none" in refusal("not_found", client.score, IDS, model="new")
        shutil.copytree(root / "a", tmp_path / "org/new")
        assert "did you mean 'org/new'?" in refusal("not_found", client.score, IDS, model="new")
        assert_serves(client, "org/new", root / "a")


def test_a_model_of_the_folder_is_never_the_default(start, root):
    daemon = start("--allow-load", root)
    with daemon.client() as client, Http(daemon) as web:
        assert web.complete(prompt="hi").failure[2].endswith("in the model folder: a, b, c")
        assert_serves(client, "a", root / "a")
        assert "model is needed" in refusal("not_found", client.score, IDS)
        client.load(root / "b")
        assert_serves(client, None, root / "b")


def test_no_name_leads_outside_the_folder(start, root, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    outside = shutil.copytree(root / "a", tmp_path / "outside")
    (folder / "link").symlink_to(outside)
    shutil.copytree(outside, folder / "half", ignore=shutil.ignore_patterns("*.safetensors"))
    (folder / "half/model.safetensors").symlink_to(outside / "model.safetensors")
    with start(folder=folder).client() as client:
        for name in ("../outside", str(outside), f"{folder}/../outside", "half/..", ".", "", "a\0"):
            refusal("not_found", client.score, IDS, model=name)
        for name in ("link", "half"):
            message = refusal("invalid_argument", client.score, IDS, model=name)
            assert "leads outside the folders that --model-folder names" in message
        assert client.list_models() == []
        refusal("unsupported", client.load, folder / "link")


def test_the_config_file(start_daemon, root, tmp_path):
    (tmp_path / "conf").write_text(f"model_folder = {root}\nmax_context.b = 64\n")
    with start_daemon("--config", tmp_path / "conf").client() as client:
        assert client.list_models()[1]["context"] == 64
        client.score(IDS, model="b")
        assert client.info().models[0]["context"] == 64
    assert "--model-folder: cannot open" in failed_start("--model-folder", tmp_path / "none")


def test_clients(start, style, tmp_path, monkeypatch):
    address = start().address
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    record = json.loads(tensorctl(address, "score", "-m", "b", "-", input=b"the tide\n")[0])
    assert record["score"]["total"] < 0
    rows = json.loads(tensorctl(address, "list", "--json")[0])
    states = [(row["name"], row["state"]) for row in rows]
    assert states == [("b", "served"), ("a", "on demand"), ("c", "on demand")]
    assert "did you mean 'a'" in tensorctl(address, "bench", "-m", "A", status=1)[1]
    models = style.wait(style.connect(address).list_models())
    assert [(model["name"], model["loaded"]) for model in models[:2]] == [("b", True), ("a", False)]


# ---- Loading ----


def test_first_calls_share_one_load(start, root):
    daemon = start()
    with Wire(daemon.address) as wire:
        wire.send(
            *(score(id, "a") for id in range(16)), request(16, "embed", inputs=["x"], model="a")
        )
        responses = wire.responses(17)
    assert "a cannot embed" in responses.pop(16)[0]["message"]
    assert [error for error, _ in responses.values()] == [None] * 16
    assert daemon.log.count("model a:") == 1


def test_tensor_calls_load_their_model_and_keep_their_order(start, root, tmp_path):
    make_embedder(tmp_path / "embedder")
    daemon = start("--model-folder", tmp_path, "--max-models", 1)
    with Wire(daemon.address) as wire:
        wire.send(
            request(0, "embed", inputs=["the tide"], model="embedder", keep="x"),
            request(1, "get", name="x"),
            request(2, "forward", prompt=IDS, logits="last", model="a"),
            request(3, "op", op="add", inputs=["b:ln_f.bias", 0]),
            request(4, "op", op="add", inputs=["none:ln_f.bias", 0], keep=["x"]),
            request(5, "get", name="x"),
        )
        responses = wire.responses(6)
    assert [bool(responses[id][0]) for id in range(6)] == [False] * 4 + [True] * 2
    assert unpacked(responses[1][1]).shape == (1, 64)
    logits = unpacked(responses[2][1]["logits"]).ravel()
    np.testing.assert_allclose(logits, Reference(root / "a").logits(IDS)[-1], atol=1e-4)
    with daemon.client() as client:
        assert (Kept(client).get("c:ln_f.bias") == Reference(root / "c").weights["ln_f.bias"]).all()


def test_a_broken_model_is_tried_again_once_it_changes(start, root, tmp_path):
    weights = shutil.copytree(root / "a", tmp_path / "broken") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1000])
    daemon = start("--model-folder", tmp_path, "--max-models", 1)
    with daemon.client() as client, Http(daemon) as web:
        assert_serves(client, "a", root / "a")
        message = refusal("invalid_argument", client.score, IDS, model="broken")
        assert str(weights) in message
        assert web.complete(prompt="hi", model="broken").failure[2] == message
        assert (loaded(client), daemon.log.count(str(weights))) == (["a"], 1)
        shutil.copy(root / "b/model.safetensors", weights)
        assert_serves(client, "broken", root / "b")
        changes = {labels["change"]: count for labels, count in scrape(web)["model_changes_total"]}
    assert changes == {"loaded": 2, "replaced": 0, "unloaded": 0, "evicted": 1, "failed": 1}


# ---- Evicting ----


def test_the_least_recently_used_leaves_and_no_other_kind(start, root):
    daemon = start("--max-models", 4, "--model", f"own={root / 'a'}", "--allow-load", root)
    with daemon.client() as client:
        client.load(root / "a", name="loaded")
        for name in "ab":
            assert_serves(client, name, root / name)
        client.forward(IDS, model="a")
        assert_serves(client, "c", root / "c")
        assert loaded(client) == ["a", "c", "loaded", "own"]
        assert "model b: evicted" in daemon.log
        assert "in the model folder, and is not loaded" in refusal("not_found", client.unload, "b")

        client.load(root / "a")  # it now stays
        client.load(root / "b", name="last")
        assert loaded(client) == ["a", "last", "loaded", "own"]
        assert not any(model["on_demand"] for model in client.info().models)
        assert "max_models" in refusal("busy", client.score, IDS, model="c")


def test_models_leave_when_memory_is_short(start, root):
    """The KV cache, which is only reserved, leaves the weights room for two and a half models."""
    first = start("--model", root / "a", device="cpu")
    memory, weights = state(first)["memory"], state(first)["weight_memory"]
    daemon = start("--kv-memory", memory - memory // 4 - 5 * weights // 2, device="cpu")
    with daemon.client() as client:
        for name in "abc":
            assert_serves(client, name, root / name)
        assert loaded(client) == ["b", "c"]


def test_a_model_in_use_stays_until_its_calls_end(start, root):
    daemon = start("--max-models", 1)
    with daemon.client() as client, Wire(daemon.address) as wire, Http(daemon) as web:
        with start_endless(daemon, model="a"):
            wire.send(score(1, "b"), score(2, "c", timeout_ms=20), score(3, "c"))
            wire.error(2, "deadline_exceeded")
            wire.send(request(4, "cancel", id=3))
            assert wire.responses(2)[3][0]["code"] == "cancelled"
            failure = web.complete(prompt="hi", model="c", timeout_ms=20).failure
            assert failure[1] == "deadline_exceeded"
            refusal("deadline_exceeded", client.forward, IDS, model="c", timeout_ms=20)
            assert (len(client.list_models()), loaded(client)) == (3, ["a"])
        assert wire.responses(1)[1][0] is None
        wait_for_idle(daemon)
        assert loaded(client) == ["b"]
    assert "model c" not in daemon.log


def test_a_load_that_nobody_waits_for_evicts_nothing(start, root):
    daemon = start("--max-models", 1)
    with daemon.client() as client:
        with start_endless(daemon, model="a"):
            with Wire(daemon.address) as wire:
                wire.send(score(1, "b"))
                wait_for_state(daemon, open_calls=2)
            assert_serves(client, "a", root / "a")
            wait_for_state(daemon, open_calls=1)
        wait_for_idle(daemon)
        assert loaded(client) == ["a"]


@pytest.mark.parametrize("has_own_call", [False, True])
def test_a_client_may_leave_while_a_tensor_call_waits(start, root, has_own_call):
    """Nothing is read from such a connection, so its end must be noticed in another way."""
    daemon = start("--max-models", 1)
    with start_endless(daemon, model="a") as busy, daemon.client() as client:
        with busy if has_own_call else Wire(daemon.address) as wire:
            wire.send(request(2, "forward", prompt=IDS, model="b"))
            wait_for_state(daemon, open_calls=2)
            wire.socket.shutdown(socket.SHUT_WR)
            assert "shut its side" in str(wire.receive())
        assert_serves(client, "a", root / "a")
        wait_for_state(daemon, open_calls=0 if has_own_call else 1)


def test_a_stop_ends_the_calls_that_wait(start):
    daemon = start("--max-models", 1, "--drain-timeout-ms", 0)
    with start_endless(daemon, model="a"), Wire(daemon.address) as wire, Http(daemon) as web:
        wire.send(score(1, "b"), request(2, "forward", prompt=IDS, model="c"))
        web.send("POST", "/v1/completions", {"prompt": "hi", "model": "c"})
        wait_for_state(daemon, open_calls=4)
        daemon.stop()
        assert [error["code"] for error, _ in wire.responses(2).values()] == ["shutting_down"] * 2
        assert web.receive().failure[1] == "shutting_down"


def test_32_clients_switch_among_three_models(start, root):
    daemon = start("--max-models", 2)
    with Crowd(daemon, replies_of([root / name for name in "abc"]), list("abc")) as crowd:
        while daemon.log.count("evicted") < 20 and crowd.is_calling:
            for index, name in enumerate("abc"):
                crowd.wait_for_reply(name, index)
    assert crowd.seen == {("a", 0), ("b", 1), ("c", 2)}
