"""With --deterministic, a call's result is the same bits however its steps came about."""

import numpy as np
import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.load import state
from tests.support.reference import Reference
from tests.support.together import together
from tests.support.traffic import other_traffic

# Each takes other kernels on a GPU, or splits its sums in another way.
MODELS = {
    "long": {"n_positions": 600},
    "odd": {"n_embd": 72, "n_head": 3, "n_inner": 100, "activation_function": "silu"},
}
WIDE_MODELS = {
    "base": {"n_layer": 2, "n_embd": 768, "n_head": 12, "vocab_size": 4999},
    "heads_128": {"n_embd": 256, "n_head": 2, "n_inner": 4160, "n_positions": 1200},
    "xl": {"n_layer": 1, "n_embd": 1600, "n_head": 25, "activation_function": "gelu"},
}
TOLERANCES = {"f32": 1e-4, "f16": 0.05, "bf16": 0.4}
REPLY_TOKENS = 12


@pytest.fixture(scope="module", params=MODELS | WIDE_MODELS)
def folder(request, tmp_path_factory, device):
    if device == "cpu" and request.param in WIDE_MODELS:
        pytest.skip("the CPU's kernels do not depend on the width")
    config = (MODELS | WIDE_MODELS)[request.param]
    return make_checkpoint(tmp_path_factory.mktemp("deterministic") / "model", config=config)


@pytest.fixture(scope="module", params=TOLERANCES)
def dtype(request):
    return request.param


@pytest.fixture(scope="module")
def flags(folder, dtype):
    return ["--model", folder, "--dtype", dtype, "--kv-memory", "1G", "--deterministic"]


@pytest.fixture(scope="module")
def served(flags, device):
    with Daemon(*flags, device=device) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def call(served):
    with served.client() as client:
        length = client.info().models[0]["context"] // 2 + 7
    prompt = np.random.default_rng(1).integers(600, size=length).tolist()
    sampling = {"seed": 5, "top_p": 0.95, "top_logprobs": 3, "ignore_eos": True}
    return {"prompt": prompt, "max_tokens": REPLY_TOKENS, **sampling}


@pytest.fixture(scope="module")
def alone(served, call):
    """The reply on an idle daemon with nothing cached."""
    return together(served, "generate", [call])[0]


def test_the_reply_is_right(folder, dtype, call, alone):
    expected = Reference(folder).token_logprobs(call["prompt"] + alone["tokens"])[-REPLY_TOKENS:]
    assert np.abs(alone["logprobs"] - expected).max() < TOLERANCES[dtype]


def test_among_other_calls_and_from_the_cache(served, call, alone, device):
    with other_traffic(served, "model", 8 if device == "cpu" else 200):
        for copies in (1, 2, 9, 17, 33, *([] if device == "cpu" else [64, 65, 130, 256, 1])):
            assert together(served, "generate", [call] * copies) == [alone] * copies
    assert state(served)["cached_tokens"] > 0


def test_scoring_gives_the_bits_of_decoding(served, call, alone):
    whole = {"prompt": call["prompt"] + alone["tokens"]}
    parted = {"prompt": alone["tokens"], "context": call["prompt"]}
    for score in together(served, "score", [whole, parted] * 3):
        assert score["logprobs"][-REPLY_TOKENS:] == alone["logprobs"]
    (score,) = together(served, "score", [whole | {"top_logprobs": 3}])
    assert score["top_logprobs"][-REPLY_TOKENS:] == alone["top_logprobs"]


def test_in_other_chunks_on_another_daemon(start_daemon, flags, call, alone):
    daemon = start_daemon(*flags, "--step-tokens", 7, "--threads", 1, "--prefix-cache", "off")
    assert together(daemon, "generate", [call] * 2) == [alone] * 2


@pytest.mark.parametrize(
    ("args", "variable", "expected"),
    [([], "", False), ([], "on", True), (["--deterministic", "off"], "on", False)],
)
def test_the_switch(start_daemon, args, variable, expected):
    daemon = start_daemon(*args, env={"TENSORD_DETERMINISTIC": variable})
    assert state(daemon)["deterministic"] is expected
