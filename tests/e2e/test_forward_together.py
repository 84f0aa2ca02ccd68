"""Calls of forward that wait on one connection may share passes, and each gets its own outcome."""

import pytest

from tests.support.accuracy import assert_close, random_ids
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon, wait_until
from tests.support.kept import floats, packed, unpacked
from tests.support.reference import Reference
from tests.support.wire import Wire, request

LAYERS = 3
OVERFLOWS_FROM = 60


def overflow_late_positions(tensors):
    tensors["wpe.weight"][OVERFLOWS_FROM:] = [-3e38] + [3e38] * 127  # centring this overflows


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    config = {"n_layer": LAYERS}
    path = tmp_path_factory.mktemp("together")
    return make_checkpoint(path, config=config, edit_tensors=overflow_late_positions)


@pytest.fixture(scope="module")
def reference(folder):
    return Reference(folder)


@pytest.fixture(scope="module", params=["f32", "bf16"])
def dtype(request, device):
    if device == "cpu" and request.param != "f32":
        pytest.skip("only a GPU has other kernels for this")
    return request.param


@pytest.fixture(scope="module")
def served(folder, dtype, device):
    with Daemon("--model", folder, "--dtype", dtype, device=device) as daemon:
        yield daemon


def outcomes(wire, calls):
    """A large result comes first, so that the calls wait behind it."""
    wire.send(
        request(len(calls), "forward", prompts=[[1] * 50] * 8),
        *(request(id, "forward", **args) for id, args in enumerate(calls)),
    )
    responses = wire.responses(len(calls) + 1)
    return [responses[id] for id in range(len(calls))]


def check(result, args, reference, dtype):
    steering = args.get("steering")
    model = (
        reference.steered(steering["layer"], unpacked(steering["vector"]))
        if steering
        else reference
    )
    for index, prompt in enumerate(args.get("prompts") or [args["prompt"]]):
        states = model._run([prompt])
        for layer, got in zip(args.get("layers", [-1]), result["hidden_states"], strict=True):
            assert_close(unpacked(got)[index, : len(prompt)], states[layer], dtype)
            assert not unpacked(got)[index, len(prompt) :].any()
        if "logits" in args:
            assert_close(unpacked(result["logits"])[index, 0], model._head(states[-1])[-1], dtype)


OPTIONS = [
    {},
    {"layers": [], "logits": "last"},
    {"layers": [2, -1]},
    {"layers": [-1], "attentions": [2]},
    {"steering": {"layer": 1, "vector": packed(floats(128))}},
    {"layers": [0]},
]


@pytest.mark.parametrize(
    "options", [OPTIONS[:1], OPTIONS, OPTIONS[::-1]], ids=["same", "down", "up"]
)
def test_each_call_gets_its_own_states(served, reference, dtype, options):
    calls = []
    for seed, each in enumerate(options):
        calls += [
            {"prompt": random_ids(seed, 33), **each},
            {"prompts": [random_ids(seed + 10, 5), random_ids(seed + 20, 40)], **each},
            {"prompt": random_ids(seed, 33), **each},
            {"prompt": [seed], **each},
        ]
    with Wire(served.address) as wire:
        for args, (error, result) in zip(calls, outcomes(wire, calls), strict=True):
            assert error is None
            check(result, args, reference, dtype)


@pytest.mark.parametrize("layer", [2, -1])
def test_a_call_fails_alone(served, reference, dtype, layer):
    bad = [
        ({"prompt": [7] * (OVERFLOWS_FROM + 1)}, "activations overflow"),
        ({"prompt": [1, 2], "keep": ["a", "b"]}, "keep has length 2"),
        ({"prompt": [1, 601]}, "token id 601"),
        ({"prompt": [1], "model": "other"}, "other"),
    ]
    calls = []
    for seed, (args, _) in enumerate(bad):
        calls += [{"prompt": random_ids(seed, 20), "layers": [layer]}, args | {"layers": [layer]}]
    with Wire(served.address) as wire:
        answers = outcomes(wire, calls)
        for args, (error, result) in zip(calls[::2], answers[::2], strict=True):
            assert error is None
            check(result, args, reference, dtype)
        for (_, cause), (error, _) in zip(bad, answers[1::2], strict=True):
            assert cause in error["message"]


def test_the_others_go_on_when_calls_are_cancelled(served, reference, dtype):
    calls = [{"prompt": random_ids(seed, 20)} for seed in range(6)]
    with Wire(served.address) as wire:
        wire.send(
            *(request(id, "forward", **args) for id, args in enumerate(calls)),
            request(6, "cancel", id=1),
            request(7, "cancel", id=3),
        )
        responses = wire.responses(8)
    for id in (0, 2, 4, 5):
        check(responses[id][1], calls[id], reference, dtype)


def test_calls_that_fit_only_one_at_a_time_succeed(start_daemon, folder, reference):
    daemon = start_daemon(
        "--model", folder, "--dtype", "f32", "--max-connection-tensor-memory", "6MiB"
    )
    calls = [
        {"prompt": random_ids(seed % 2, 50), "layers": [], "logits": "last"} for seed in range(40)
    ]
    with Wire(daemon.address) as wire:
        answers = outcomes(wire, calls)
        assert [error for error, _ in answers] == [None] * len(calls)
        check(answers[-1][1], calls[-1], reference, "f32")


def test_rows_that_no_call_takes_are_freed(served):
    def used():
        return client.info().devices[0]["tensor_memory_used"]

    with served.client() as client, Wire(served.address) as wire:
        errors = outcomes(wire, [{"prompt": [1, 2]}, {"prompt": [3], "keep": ["a", "b"]}])
        assert [error is None for error, _ in errors] == [True, False]
        wait_until(lambda: used() == 0, "the memory to be freed")
