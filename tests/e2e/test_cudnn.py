"""A GPU's convolutions: cuDNN's plans, their cache, and a cuDNN that fails or is not there."""

import itertools

import numpy as np
import pytest

import tensord
from tests.ops import windows
from tests.support.cudnn import Shim, first_on_the_path
from tests.support.daemon import Daemon, wait_until
from tests.support.kept import Kept, floats, node, refusal
from tests.support.process import memory, needs_own_process
from tests.support.unets import random_weights, save

CACHED_PLANS = 512
CALLS_OF_A_RUN = 6

# None of our own kernels takes so long a filter.
W, BIAS = floats(8, 8, 1, 31, seed=1).astype("f2"), floats(8, seed=2).astype("f2")
PADDING = [0, 15]
FUSED = {"padding": PADDING, "activation": "relu"}


@pytest.fixture(autouse=True)
def on_a_gpu(device):
    if device == "cpu":
        pytest.skip("only a GPU uses cuDNN")


@pytest.fixture
def shim(tmp_path):
    """A daemon that has stopped must have destroyed all that it made."""
    shim = Shim.install(tmp_path)
    yield shim
    assert (shim.handles, shim.descriptors) == (0, 0)


@pytest.fixture
def unet(tmp_path):
    return save(random_weights(), tmp_path / "net.safetensors")


def picture(number):
    """Each number has a shape of its own."""
    return floats(1, 8, 3 + number % 40, 3 + number // 40).astype("f2")


def assert_convolved(y, x):
    expected = windows.conv(*(each.astype("f8") for each in (x, W, BIAS)), padding=PADDING)
    np.testing.assert_allclose(y, expected.clip(0), rtol=2**-10, atol=1e-4)


def convolve(kept, x):
    assert_convolved(kept.op("conv", x, W, BIAS, **FUSED), x)


@pytest.mark.parametrize("library", ["libcudnn.so.9", "libcudnn_engines_precompiled.so.9"])
def test_without_cudnn(start_daemon, tmp_path, tiny_checkpoint, unet, library):
    (tmp_path / library).touch()
    models = ("--model", tiny_checkpoint, "--model", unet, "--kv-memory", "16MiB")
    with start_daemon(*models, env=first_on_the_path(tmp_path)).client() as client:
        kept, x = Kept(client), picture(0)
        for message in (
            refusal("unsupported", convolve, kept, x),
            refusal("unsupported", kept.op, "conv_transpose", x, W),
            refusal("unsupported", kept.op, "conv_grad_weight", x, x, kernel_size=1),
            refusal("unsupported", kept.op, "unet", floats(1, 2, 4, 4), model="net"),
        ):
            assert f"cannot load {library}" in message
        assert kept.op("max_pool", x, kernel_size=3).ravel().tolist() == x.max((0, 2, 3)).tolist()
        assert client.generate([1], max_tokens=2, ignore_eos=True).tokens


def test_a_later_call_is_one_execution(shim, start_daemon):
    with start_daemon(env=shim.env).client() as client:
        convolve(Kept(client), picture(0))
        calls, executions, descriptors = shim.calls, shim.executions, shim.descriptors
        convolve(Kept(client), picture(0))
    assert executions > 1
    assert (shim.executions, shim.descriptors) == (executions + 1, descriptors)
    assert shim.calls - calls < 10


def test_a_later_pass_of_a_unet_is_a_graph(shim, start_daemon, unet):
    with start_daemon("--model", unet, env=shim.env).client() as client:
        kept = Kept(client)
        first = [kept.op("unet", floats(1, 2, 9, 14, seed=i), model="net") for i in range(2)]
        calls, reserved = shim.calls, kept.device()["tensor_memory_reserved"]
        for i in range(2):
            again = kept.op("unet", floats(1, 2, 9, 14, seed=i), model="net")
            assert again.tobytes() == first[i].tobytes() != first[1 - i].tobytes()
        assert shim.calls == calls
        assert kept.device()["tensor_memory_reserved"] <= reserved


def test_a_failure_at_any_step_leaks_nothing(shim, start_daemon):
    """A call may survive one candidate's failure, and its plan is then kept."""
    with start_daemon(env=shim.env).client() as client:
        kept = Kept(client)
        for step in (1, 2):
            shim.fail_at = shim.calls + step
            refusal("out_of_memory", convolve, kept, picture(0))
            assert shim.handles == 0
        convolve(kept, picture(0))
        of_a_plan, plans, failures = shim.descriptors, 1, 0

        # The later candidates repeat the steps of the first few.
        for step in itertools.chain(range(1, 200), range(200, 2000, 17)):
            shim.fail_at = shim.calls + step
            try:
                convolve(kept, picture(step))
            except tensord.Error as error:
                assert error.code == "out_of_memory", error
                failures += 1
                convolve(kept, picture(step))
            plans += 1
            assert shim.descriptors == plans * of_a_plan
            if shim.calls < shim.fail_at:
                break
        for step in range(1, CALLS_OF_A_RUN + 1):
            shim.fail_at = shim.calls + step
            refusal("out_of_memory", convolve, kept, picture(0))
        assert shim.descriptors == plans * of_a_plan
        assert failures > 50
        assert kept.device()["tensor_memory_used"] == 0


@needs_own_process
def test_a_thousand_shapes_evict_all_but_what_graphs_hold(shim, device):
    with Daemon(env=shim.env, device=device) as daemon, daemon.client() as client:
        kept = Kept(client)
        inputs = {"captured": picture(1000), "walked": picture(1001)}

        def run(name):
            kept.run(name, name=name, keep=["y"])
            assert_convolved(kept.get("y"), inputs[name])
            client.call("free", names=["y"])

        for name, x in inputs.items():
            kept.put(name, x)
            kept.define(["x"], [node("conv", ["x", W, BIAS], "y", **FUSED)], ["y"], name)
            run(name)
        of_a_plan = shim.descriptors // 2
        run("captured")
        for number in range(1000):
            convolve(kept, picture(number))
            if number == 600:
                resident = memory(daemon, "VmRSS")
        assert shim.descriptors == (CACHED_PLANS + 1) * of_a_plan
        assert memory(daemon, "VmRSS") - resident < 16 << 20

        calls, captures = shim.calls, kept.device()["graph_captures"]
        run("captured")
        recorded = kept.device()["graph_captures"] - captures  # if the output has moved
        assert shim.calls - calls == CALLS_OF_A_RUN * recorded
        for _ in range(3):
            run("walked")
        assert kept.device()["graph_captures"] > captures + recorded

        for name in inputs:
            client.call("graph_free", name=name)
        numbers = itertools.count(1002)

        def is_released():
            convolve(kept, picture(next(numbers)))
            return shim.descriptors == CACHED_PLANS * of_a_plan

        wait_until(is_released, "the graphs to let go of their plans")


def test_tokens_flow_while_a_plan_is_made(shim, start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint, "--kv-memory", "16MiB", env=shim.env)
    with daemon.client() as client, daemon.client() as other:
        shim.stall_at = 150
        y = client.conv(picture(0), W, BIAS, **FUSED)
        client.ping()
        wait_until(lambda: shim.calls == shim.stall_at)
        assert len(other.generate([1], max_tokens=20, ignore_eos=True).tokens) == 20
        shim.stall_at = 0
        assert_convolved(y.numpy(), picture(0))


def test_with_no_workspace(start_daemon):
    with start_daemon("--conv-workspace", "0").client() as client:
        convolve(Kept(client), picture(500))


@pytest.mark.parametrize("shape", [(5, 8, 4096, 8192), (1, 8, 16_400, 8192)])
def test_beyond_2_gib(start_daemon, shape):
    """Such a batch goes to cuDNN in pieces, and such an image not at all."""
    with start_daemon().client() as client:
        x = client.randn(shape, dtype="f16")
        w = floats(8, 8, 3, 3, seed=1).astype("f2")
        y = client.conv(x, w, BIAS, padding=1, activation="relu")
        for image in (0, shape[0] - 1):
            corner = np.s_[image : image + 1, :, -6:, -6:]
            expected = windows.conv(x[corner].numpy().astype("f8"), w, BIAS, padding=1).clip(0)
            errors = (y[corner].numpy() - expected)[..., 1:, 1:]
            assert np.abs(errors).max() < 2**-10 * expected.max()
