"""Models that come and go while the daemon serves."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import failed_start
from tests.support.http import HTTP, Http
from tests.support.kept import Kept, floats, node, packed, refusal, unpacked
from tests.support.load import start_endless, state, wait_for_idle, wait_for_state
from tests.support.process import open_files
from tests.support.reference import Reference
from tests.support.two_devices import assert_both_serve, twice
from tests.support.wire import Wire, request

IDS = list(range(1, 71))
PAGE = 32 * 2 * 128 * 2 * 4  # bytes: positions, keys and values, width, layers, f32


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("allowed")
    make_checkpoint(root / "a", seed=1)
    make_checkpoint(root / "b", seed=2)
    make_checkpoint(root / "large", config={"n_embd": 512, "n_head": 8, "n_layer": 4}, dtype="F16")
    return root


@pytest.fixture
def start(start_daemon, root):
    return lambda *args, **options: start_daemon(
        "--allow-load", root, "--dtype", "f32", *args, **options
    )


def names(client):
    return [model["name"] for model in client.info().models]


def load(client, source, name=None):
    assert client.call("load", source=str(source), name=name) is None


def assert_serves(client, name, folder):
    logprobs = client.call("score", prompt=IDS, model=name)["logprobs"][1:]
    assert logprobs == pytest.approx(list(Reference(folder).token_logprobs(IDS)), abs=1e-4)


def holds(daemon, folder):
    """Whether the daemon has a file of that folder open."""
    return f"{folder}/" in open_files(daemon)


def test_a_model_comes_and_goes_on_every_device(start, root, device):
    daemon = start(device=twice(device))
    with daemon.client() as client:
        load(client, root / "a")
        assert names(client) == ["a"]
        assert all(each["kv_memory"] > 0 for each in client.info().devices)
        assert_both_serve(client, root / "a", model="a")
        assert_serves(client, None, root / "a")

        assert client.call("unload", name="a") is None
        assert [each["kv_memory"] for each in client.info().devices] == [0, 0]
        assert (names(client), holds(daemon, root / "a")) == ([], False)
        refusal("not_found", client.score, IDS)
        refusal("not_found", client.call, "unload", name="a")
    assert "model a: 506,496 parameters" in daemon.log
    assert "model a: unloaded" in daemon.log


def test_nothing_is_unloaded_without_allow_load(start_daemon, root):
    with start_daemon("--model", root / "a", "--dtype", "f32").client() as client:
        assert "--allow-load" in refusal("unsupported", client.call, "unload", name="a")
        assert_serves(client, "a", root / "a")


def test_health_fails_while_a_daemon_that_started_with_a_model_has_none(start, root):
    daemon = start("--model", root / "a", "--model", root / "b", *HTTP)
    with daemon.client() as client, Http(daemon) as web:
        client.call("unload", name="a")
        assert web.get("/health").status == 200
        client.call("unload", name="b")
        assert web.get("/health").failure[:2] == (503, "not_found")
        load(client, root / "a")
        assert web.get("/health").status == 200

    with Http(start(*HTTP)) as web:
        assert web.get("/health").status == 200, "it may be there for tensor ops"


def test_the_default_is_the_model_that_has_been_loaded_longest(start, root):
    with start("--model", f"first={root / 'a'}").client() as client:
        load(client, root / "b", "second")
        assert_serves(client, None, root / "a")
        assert_serves(client, "second", root / "b")
        client.call("unload", name="first")
        assert "loaded: second" in refusal(
            "not_found", client.call, "score", prompt=IDS, model="first"
        )
        load(client, root / "a", "first")
        assert names(client) == ["second", "first"]
        assert_serves(client, None, root / "b")


def test_a_name_that_returns_has_none_of_the_old_prefixes(start, root):
    with start().client() as client:
        for folder in (root / "a", root / "b"):
            load(client, folder, "model")
            score = client.score(IDS[65:], context=IDS[:65])
            expected = Reference(folder).token_logprobs(IDS)[64:]
            assert score.logprobs == pytest.approx(list(expected), abs=1e-4)
            client.call("unload", name="model")


def test_models_that_come_and_go_share_one_kv_pool(start, root):
    daemon = start("--model", root / "a", "--kv-memory", 16 * PAGE, "--max-models", 2)
    assert state(daemon)["kv_memory"] == 16 * PAGE
    with daemon.client() as client:
        load(client, root / "b")
        assert state(daemon)["kv_memory"] == 16 * PAGE
        assert "max_models" in refusal("busy", load, client, root / "b", "third")
        client.call("unload", name="a")
        load(client, root / "b", "third")
        assert state(daemon)["kv_memory"] == 16 * PAGE


def test_max_models(start, root, client):
    assert client.info().limits["max_models"] == 1
    with start("--model", root / "a").client() as other:
        assert other.info().limits["max_models"] == 4
    log = failed_start("--model", root / "a", "--model", root / "b", "--max-models", 1)
    assert "--max-models is 1, and --model names 2" in log


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"name": "a"}, "already named 'a'"),
        ({"name": ""}, "name has 0 bytes"),
        ({"name": "x" * 256}, "name has 256 bytes"),
        ({"name": "two\nlines"}, "no control characters"),
        ({"name": b"\xff"}, "UTF-8"),
        ({"source": "b\0"}, "no control characters"),
        ({"source": ""}, "source has 0 bytes"),
        ({"source": None}, "source is required"),
    ],
)
def test_bad_arguments(start, root, args, cause):
    with start("--model", root / "a").client() as client:
        args = {"source": str(root / "b"), **args}
        assert cause in refusal("invalid_argument", client.call, "load", **args)
        assert names(client) == ["a"]


def test_a_failed_load_leaves_nothing_behind(start, root, tmp_path):
    cut = make_checkpoint(tmp_path / "cut") / "model.safetensors"
    cut.write_bytes(cut.read_bytes()[:-1000])
    daemon = start("--allow-load", tmp_path, "--max-models", 1, "--kv-memory", 3 * PAGE)
    with daemon.client() as client:
        assert "no folder" in refusal("not_found", load, client, root / "missing", "model")
        assert str(cut) in refusal("invalid_argument", load, client, cut.parent, "model")
        assert "--kv-memory" in refusal("invalid_argument", load, client, root / "large", "model")
        assert (names(client), state(daemon)["kv_memory"]) == ([], 0)
        assert not holds(daemon, tmp_path) and not holds(daemon, root)
        load(client, root / "a", "model")
        assert_serves(client, "model", root / "a")


# ---- Calls that are open ----


def test_calls_that_were_accepted_finish(start, root):
    reference = Reference(root / "a")
    accepted = [
        *(request(id, "generate", prompt=IDS, max_tokens=8, temperature=0) for id in range(8)),
        request(8, "tokenize", text="the tide " * 5000),
        *(request(id, "get", name="a:h.1.mlp.c_fc.weight") for id in range(9, 17)),
        request(17, "forward", prompt=IDS, logits="last"),
    ]
    late = [request(21, "score", prompt=IDS), request(22, "get", name="a:h.1.mlp.c_fc.weight")]
    with Wire(start("--model", root / "a", "--max-batch", 2).address) as wire:
        wire.send(*accepted, request(20, "unload", name="a"), *late)
        responses = wire.responses(len(accepted) + 3)

    assert [responses[id][0]["code"] for id in (21, 22)] == ["not_found"] * 2
    assert [responses[id][0] for id in [*range(18), 20]] == [None] * 19
    assert all(responses[id][1]["tokens"] == reference.greedy(IDS, 8) for id in range(8))
    for id in range(9, 17):
        assert (unpacked(responses[id][1]) == reference.weights["h.1.mlp.c_fc.weight"]).all()
    logits = unpacked(responses[17][1]["logits"]).ravel()
    np.testing.assert_allclose(logits, reference.logits(IDS)[-1], atol=1e-4)
    assert list(responses).index(20) > max(map(list(responses).index, range(8)))


def test_unload_waits_for_its_model_and_holds_up_nothing_else(start, root):
    daemon = start("--model", root / "a", "--model", root / "b")
    with start_endless(daemon) as running, Wire(daemon.address) as wire, daemon.client() as client:
        wire.send(request(1, "unload", name="a"), request(2, "cancel", id=1))
        assert wire.responses(1) == {2: (None, False)}
        client.call("unload", name="b")
        load(client, root / "b", "a")
        assert_serves(client, "a", root / "b")
        both = state(daemon)["weight_memory"]
        wire.assert_usable()

        running.send(request(2, "cancel", id=1))
        assert wire.responses(1) == {1: (None, None)}
        assert (state(daemon)["weight_memory"], holds(daemon, root / "a")) == (both // 2, False)


def test_a_load_waits_for_the_place_of_a_model_that_is_leaving(start, root):
    daemon = start("--model", root / "a", "--max-models", 1)
    source = str(root / "b")
    with Wire(daemon.address) as wire, daemon.client() as client:
        with start_endless(daemon):
            wire.send(
                request(1, "unload", name="a"), request(2, "load", source=source, timeout_ms=50)
            )
            wire.error(2, "deadline_exceeded")
            wire.send(request(3, "load", source=source))
            wire.assert_usable()
            assert "still loading" in refusal("busy", load, client, source)
            assert "still loading" in refusal("busy", client.call, "unload", name="b")
        assert wire.responses(2) == {1: (None, None), 3: (None, None)}
        assert_serves(client, None, root / "b")


def test_a_graph_runs_with_whichever_model_has_the_name(start, root):
    x = floats(1, 5, 128)
    with start().client() as client:
        kept = Kept(client)
        load(client, root / "a", "m")
        kept.define(["x"], [node("transformer_block", ["x"], "y", model="m", layer=1)], ["y"])
        kept.define([], [node("add", ["m:h.0.mlp.c_fc.weight", 0], "y")], ["y"], name="weight")
        results = []
        for folder in (root / "a", root / "b"):
            if results:
                load(client, folder, "m")
            results.append(kept.op("transformer_block", x, model="m", layer=1))
            weight = Reference(folder).weights["h.0.mlp.c_fc.weight"]
            for _ in range(4):  # a GPU records the later runs
                np.testing.assert_allclose(kept.run(x), results[-1], atol=1e-5)
                assert (kept.run(name="weight") == weight).all()
            client.call("unload", name="m")
            refusal("not_found", kept.run, x)
            refusal("not_found", kept.run, name="weight")
        assert np.abs(results[0] - results[1]).max() > 1


def test_an_op_that_answered_before_it_ran_keeps_its_model(start, root):
    op = {"op": "transformer_block", "attrs": {"model": "a", "layer": 0}}
    x = floats(4, 256, 128)
    with Wire(start("--model", root / "a").address) as wire:
        wire.send(
            request(0, "put", name="x", tensor=packed(x)), request(1, "op", inputs=["x"], **op)
        )
        expected = unpacked(wire.responses(2)[1][1]["outputs"][0])
        ops = [request(id, "op", inputs=["x"], keep=["y"], **op) for id in range(10)]
        wire.send(*ops, request(10, "unload", name="a"))
        assert [error for error, _ in wire.responses(11).values()] == [None] * 11
        wire.send(request(0, "get", name="y"))
        np.testing.assert_allclose(unpacked(wire.responses(1)[0][1]), expected, atol=1e-5)


def test_others_are_served_while_models_come_and_go(start, root):
    daemon = start("--model", root / "a")
    expected = Reference(root / "a").greedy(IDS[:5], 20)

    def churn():
        with daemon.client() as client:
            for _ in range(5):
                load(client, root / "large")
                client.call("generate", model="large", max_tokens=8)
                client.call("unload", name="large")

    with ThreadPoolExecutor() as threads, daemon.client() as client:
        churning = threads.submit(churn)
        while not churning.done():
            assert client.generate(IDS[:5], max_tokens=20, temperature=0).tokens == expected
            assert Kept(client).get("a:ln_f.bias").shape == (128,)
        churning.result()


# ---- A load that is interrupted ----


def stages(point, client, source):
    """Visits of `point` that are spread over a load."""
    before = point.visits
    load(client, source, "trial")
    count = point.visits - before
    client.call("unload", name="trial")
    return [1, *(count * part // 8 for part in range(1, 8)), count - 8]


@pytest.mark.parametrize("hangs_up", [False, True], ids=["cancel", "hang up"])
def test_a_load_is_stopped_in_each_of_its_stages(start, faults, root, hangs_up):
    daemon, point = start(**faults.options), faults.off_loop
    folder = make_checkpoint(root / "plain", tokenizer=None)
    with daemon.client() as client:
        stages(point, client, folder)  # a device's first load takes more
        for nth in stages(point, client, folder):
            with point.stalled(nth), Wire(daemon.address) as wire:
                wire.send(request(1, "load", source=str(folder)))
                point.wait_for_stall()
                if hangs_up:
                    wire.socket.close()
                    wait_for_state(daemon, connections=2)
                else:
                    wire.send(request(2, "cancel", id=1))
                    assert wire.responses(1) == {2: (None, True)}
                    point.release()
                    wire.error(1, "cancelled")
            wait_for_idle(daemon)
            assert (names(client), state(daemon)["kv_memory"]) == ([], 0)
            assert not holds(daemon, root)


@pytest.mark.parametrize("drain", [60_000, 0])
def test_sigterm(start, root, drain):
    daemon = start("--model", root / "a", "--drain-timeout-ms", drain, "--max-models", 9)
    loads = [request(id, "load", source=str(root / "large"), name=str(id)) for id in range(4)]
    with Wire(daemon.address) as wire:
        wire.send(*loads, request(4, "unload", name="a"), request(5, "ping"))
        responses = {}
        while 5 not in responses:
            responses |= wire.responses(1)
        daemon.process.send_signal(signal.SIGTERM)
        responses |= wire.responses(6 - len(responses))
    codes = {error["code"] for error, _ in responses.values() if error}
    assert codes <= (set() if drain else {"shutting_down"})
    assert responses[4] == (None, None)
    assert daemon.wait_for_exit() == 0, daemon.log
