"""What kept tensors and ops mean: names, order, failures, weights and turns."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

from tests.support.checkpoints import make_checkpoint
from tests.support.kept import Kept, floats, packed, refusal, unpacked
from tests.support.load import state
from tests.support.tensor_wire import TensorWire, noise, span
from tests.support.wire import request

X = floats(3, 5)
BAD_INDEX = np.array([1, 7])


@pytest.fixture
def kept(client):
    return Kept(client)


@pytest.fixture
def wire(daemon):
    with TensorWire(daemon.address) as connected:
        yield connected


def op(id, name, *inputs, keep=None, **attrs):
    return request(id, "op", op=name, inputs=list(map(packed, inputs)), attrs=attrs, keep=keep)


def test_names_belong_to_their_connection(daemon, kept):
    kept.put("x", X)
    with daemon.client() as client:
        other = Kept(client)
        assert "no tensor named 'x'" in refusal("not_found", other.get, "x")
        other.put("x", -X)
        other.call("free", names=["x"])
    assert_array_equal(kept.get("x"), X)


def test_a_freed_name_is_gone_and_may_be_freed_again(kept):
    kept.put("x", X)
    kept.call("free", names=["x", "x", "never"])
    assert refusal("not_found", kept.op, "neg", "x").startswith("neg: input 0: ")


@pytest.mark.parametrize("name", ["", "a:b", "n" * 256])
def test_some_names_cannot_be_chosen(kept, name):
    refusal("invalid_argument", kept.put, name, X)
    refusal("invalid_argument", kept.op, "neg", X, keep=[name])
    refusal("invalid_argument", kept.call, "free", names=[name])


def test_inputs_are_read_before_keep_binds(kept):
    kept.put("a", X)
    kept.put("b", X * 2)
    weight = np.ones(5, np.float32)
    normed, total = kept.op("add_rms_norm", "a", "b", weight)
    assert kept.op("add_rms_norm", "a", "b", weight, keep=["b", "a"]) == [None, None]
    assert_array_equal(kept.get("b"), normed)
    assert_array_equal(kept.get("a"), total)


@pytest.mark.parametrize(("keep", "cause"), [(["a"], "expected 2"), (["a", "a"], "'a' twice")])
def test_keep_must_fit_the_outputs(kept, keep, cause):
    assert cause in refusal("invalid_argument", kept.op, "topk", X, k=1, keep=keep)
    assert cause in refusal("invalid_argument", kept.get, "a")


@pytest.mark.parametrize("size", [3, 200_000], ids=["small", "large"])
def test_numbers_take_the_type_of_the_tensor(kept, size):
    x = np.arange(size, dtype=np.int32)
    assert_array_equal(kept.op("sub", x, 2), x - 2, strict=True)
    assert_array_equal(kept.op("mul", 0.5, x), x.astype(np.float32) / 2, strict=True)
    assert_array_equal(kept.op("where", False, -1, x), x, strict=True)


def test_every_pipelined_result_is_its_own(wire):
    sizes = np.random.default_rng(0).choice([0, 1, 700, 11_000, 13_000, 150_000], 300)
    inputs = [floats(size, seed=i) for i, size in enumerate(sizes)]
    for first in range(0, len(inputs), 20):
        wire.send(*(op(i, "neg", inputs[i]) for i in range(first, first + 20)))
        for i, (error, result) in wire.responses(20).items():
            assert error is None
            assert_array_equal(unpacked(result["outputs"][0]), -inputs[i])


def test_a_failure_runs_down_a_chain_and_restore_undoes_it(kept):
    kept.put("x", X)
    kept.put("y", X + 1)
    first = refusal("invalid_argument", kept.op, "add", "x", floats(4), keep=["x"])
    assert first.startswith("add: ")
    assert refusal("invalid_argument", kept.op, "exp", "x", keep=["y"]) == first
    assert refusal("invalid_argument", kept.op, "exp", "y", keep=["z"]) == first
    assert refusal("invalid_argument", kept.get, "z") == first
    assert refusal("invalid_argument", kept.call, "put", name="y", offset=0, data=b"a") == first
    kept.call("sync")

    kept.call("restore", names=["x", "y", "z", "x"])
    assert_array_equal(kept.get("x"), X)
    assert_array_equal(kept.get("y"), X + 1)
    refusal("not_found", kept.get, "z")


def test_a_new_value_clears_the_mark_and_the_earlier_value(kept):
    kept.put("x", X)
    refusal("not_found", kept.op, "nothing", keep=["x"])
    kept.put("x", -X)
    kept.call("restore", names=["x"])
    assert_array_equal(kept.get("x"), -X)


@pytest.mark.parametrize("observer", ["sync", "get", "op"])
def test_a_bad_index_fails_once_and_only_after_it(daemon, wire, device, observer):
    wire.call("put", name="x", tensor=packed(X))
    observe = {"sync": {}, "get": {"name": "x"}, "op": {"op": "neg", "inputs": ["x"]}}[observer]
    wire.send(
        op(1, "gather", "x", np.array([2]), keep=["fine"]),
        request(2, observer, **observe),
        op(3, "gather", "x", BAD_INDEX, keep=["bad"]),
        request(4, observer, **observe),
        request(5, observer, **observe),
    )
    errors = {id: error for id, (error, _) in wire.responses(5).items() if error}
    assert list(errors) == [3 if device == "cpu" else 4]
    for error in errors.values():
        assert error["code"] == "invalid_argument"
        assert error["message"].startswith("gather: ") and "7" in error["message"]


def test_a_bad_index_fails_its_own_result_and_no_other_client(daemon, kept, wire):
    wire.send(op(1, "gather", X, BAD_INDEX, keep=["bad"]))
    wire.responses(1)
    assert_array_equal(kept.op("gather", X, np.array([1])), X[[1]])
    assert "7" in refusal("invalid_argument", kept.op, "gather", X, BAD_INDEX)
    kept.call("sync")


@pytest.mark.parametrize("name", ["rand", "randn"])
def test_a_seed_is_chosen_when_none_is_given(kept, name):
    assert len({kept.op(name, shape=[8]).tobytes() for _ in range(5)}) == 5
    assert len({kept.op(name, shape=[8], seed=3).tobytes() for _ in range(5)}) == 1


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize(("prefix", "width"), [("", 128), ("transformer.", 72)])
def test_weights_are_laid_out_as_in_the_checkpoint(start_daemon, tmp_path, dtype, prefix, width):
    folder = make_checkpoint(tmp_path / "m", config={"n_embd": width}, prefix=prefix, tied=False)
    with start_daemon("--model", folder, "--dtype", dtype).client() as client:
        kept = Kept(client)
        for name, stored in load_file(folder / "model.safetensors").items():
            is_narrow = dtype == "f16" and stored.ndim == 2 and "wpe" not in name
            expected = stored.astype(np.float16) if is_narrow else stored
            assert_array_equal(kept.get(f"m:{name}"), expected, strict=True)
            short = name.removeprefix(prefix)
            assert_array_equal(kept.op("neg", f"m:{short}"), -expected, strict=True)


def test_a_weight_or_model_that_is_not_there_is_named(kept):
    assert "tiny has no weight named 'w'" in refusal("not_found", kept.get, "tiny:w")
    assert "loaded: tiny" in refusal("not_found", kept.get, "huge:wte.weight")
    message = refusal("not_found", kept.op, "transformer_block", X, model="huge", layer=0)
    assert message.startswith("transformer_block: ")
    assert "read-only" in refusal("invalid_argument", kept.put, "tiny:wte.weight", X)


@pytest.mark.parametrize("size", [100, 5000, 3 << 20])
def test_no_client_sees_bytes_that_another_left(daemon, kept, size):
    for _ in range(3):
        with daemon.client() as client:
            other = Kept(client)
            for name in "abc":
                other.put(name, np.full(size, 0xA5, np.uint8))
            other.call("free", names=["a", "b"])
            kept.zeros("z", size)
            assert not kept.get("z").any()
        kept.put("z", np.full(size, 1, np.uint8))


def test_a_long_queue_holds_up_no_other_client(daemon, kept, wire, device):
    side, count = 2048 if device == "cpu" else 16384, 4000  # minutes, which hanging up ends
    wire.call("put", name="a", tensor={"dtype": "f32", "shape": [side, side]})
    before = state(daemon)["ops"]
    wire.send(*(op(i, "gemm", "a", "a", keep=["b"]) for i in range(count)))
    wire.send(request(count, "get", name="a", length=1, timeout_ms=1))

    for _ in range(5):
        assert_array_equal(kept.op("neg", X), -X)
    assert len(kept.call("generate", prompt=[1], max_tokens=8, ignore_eos=True)["tokens"]) == 8
    while (response := wire.receive())[1] != count:
        pass
    assert response[2]["code"] == "deadline_exceeded"
    assert state(daemon)["ops"] - before < count


def test_clients_share_devices_and_keep_their_own_order(start_daemon, device, tiny_checkpoint):
    one = "cpu" if device == "cpu" else "cuda:0"
    daemon = start_daemon("--model", tiny_checkpoint, "--threads", 1, device=f"{one},{one}")

    def work(seed):
        with daemon.client() as client, TensorWire(daemon.address) as wire:
            kept = Kept(client)
            kept.put("x", np.full(1000 * seed + 1, seed))
            for step in range(20):
                kept.op("add", "x", 1, keep=["x"])
                kept.call("generate", prompt=[1] * (seed + step + 1), max_tokens=3)
                view = wire.share(1 << 20)
                view[:] = noise(1 << 20, seed)
                tensor = {"dtype": "u8", "shape": [1 << 20], "data": span(0, 1 << 20)}
                wire.call("put", name="s", tensor=tensor)
                assert wire.call("get", name="s")["data"] == view[:]
            return kept.get("x")

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(work, range(6)))
    for seed, result in enumerate(results):
        assert_array_equal(result, np.full(1000 * seed + 1, seed + 20))
    with daemon.client() as client:
        assert all(each["ops"] > 0 for each in client.info().devices)
