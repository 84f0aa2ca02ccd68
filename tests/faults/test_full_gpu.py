"""When a GPU's memory really runs out, only the calls that need more of it fail."""

import pytest

from tests.compat.calls import op_call
from tests.faults import work
from tests.faults.work import Call, call
from tests.support.daemon import failed_start
from tests.support.gpu import full_gpu
from tests.support.tensor_wire import TensorWire, f32
from tests.support.wire import request


@pytest.fixture(autouse=True)
def whole_gpu(request, device):
    if device == "cpu" or not request.config.getoption("--whole-gpu"):
        pytest.skip("it fills a GPU's memory: needs --device cuda and --whole-gpu")


def zeros(name, *shape, dtype="u8"):
    return call("put", name=name, tensor={"dtype": dtype, "shape": shape})


def product(dtype):
    """One that cuBLASLt has to load a kernel for."""
    return [zeros("x", 300, 300, dtype=dtype), call("op", op="gemm", inputs=["x", "x"])]


def outcomes(daemon, script):
    """Those of its calls up to the first that has no memory."""
    found = []
    with script[0].connect(daemon) as connection:
        for each in script:
            found.append(outcome := work.attempt(connection, each))
            assert outcome, (each.method, daemon.log)
            if outcome[0] and outcome[0]["code"] == "out_of_memory":
                break
    return found


def run_steps_of_many_sizes(wire):
    """Each comes often enough to be captured."""
    for count in (1, 2, 5, 12, 20, 40, 70, 150):
        reply = {"max_tokens": 12, "ignore_eos": True, "top_p": 0.9, "top_logprobs": count % 2}
        wire.send(*(request(id, "generate", prompt=[id] * 9, **reply) for id in range(count)))
        assert [error for error, _ in wire.responses(count).values() if error] == []
        wire.send(*(request(id, "score", prompt=[id] * 100) for id in range(count)))
        assert [error for error, _ in wire.responses(count).values() if error] == []


@pytest.mark.parametrize("dtype, has_cudnn", [("f32", False), ("f16", False), ("f16", True)])
def test_another_program_takes_it(start_daemon, models, dtype, has_cudnn, record_property):
    """The daemon has run next to nothing, so it also has kernels to load and graphs to make."""
    daemon = start_daemon(*work.flags(models), "--dtype", dtype, "--prefix-cache", "off")

    with TensorWire(daemon.address) as wire:
        scripts = [[Call(*op_call(op))] for op in wire.call("describe")["ops"]]
        scripts += [product(dtype) for dtype in ("f64", "f32", "f16", "bf16")]
        scripts += [[zeros("large", 1 << 28)]]
        scripts += [
            each for name, each in work.scripts(models).items() if name not in work.OVER_HTTP
        ]
        wire.call("put", name="kept", tensor=f32(1, 2))  # this leaves the pool room for small ops
        if has_cudnn:
            point = f32(1) | {"shape": [1, 1, 1]}
            wire.call("op", op="conv", inputs=[point, point])

        with full_gpu():
            when_full = [outcomes(daemon, script) for script in scripts]
            run_steps_of_many_sizes(wire)
            assert wire.call("get", name="kept") == f32(1, 2)

    refused = []
    for script, short in zip(scripts, when_full, strict=True):
        whole = outcomes(daemon, script)
        assert (whole[-1][0] or {}).get("code") != "out_of_memory"
        if (short[-1][0] or {}).get("code") == "out_of_memory":
            refused.append(script[len(short) - 1].args.get("op", script[len(short) - 1].method))
            short.pop()
        work.assert_same(short, whole[: len(short)], f"{script[0]!r:.100}")
    record_property("refused", refused)
    assert {"load", "put"} <= set(refused)


def test_a_client_takes_it(start_daemon, models, recorded):
    unlimited = ["--max-tensor-memory", "1T", "--max-connection-tensor-memory", "1T"]
    daemon = start_daemon(*work.flags(models), *unlimited)

    with TensorWire(daemon.address) as wire:
        names, size = [], 1 << 35
        while size >= 1 << 16:
            error, _ = work.attempt(wire, zeros(name := f"t{len(names)}", size))
            if error:
                assert error["code"] == "out_of_memory" and "GPU has no room" in error["message"]
                size //= 2
            else:
                names.append(name)
        run_steps_of_many_sizes(wire)
        assert wire.call("get", name=names[-1], length=4)["data"] == bytes(4)

        wire.call("free", names=names)
        for name in ("op", "graph", "generate"):
            calls, results = zip(*recorded[name], strict=True)
            work.assert_same(work.record(daemon, calls), list(results))


def test_a_start_may_be_tried_again(models):
    with full_gpu():
        assert "out of memory" in failed_start(*work.flags(models), device="cuda", code=1)
