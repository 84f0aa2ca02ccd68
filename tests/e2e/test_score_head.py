"""The head that reduces logits where it makes them, against the logits that `forward` stores.

The model's layer adds only its biases, so both get the very same rows in any size of step.
"""

import numpy as np
import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.reference import log_softmax
from tests.support.wire import Wire, request

STATS = ["rank", "entropy", "variance"]

# The ids, and the flags. A GPU's tiles have 256 ids, and it widens 8,192 quantized ones at a time.
HEADS = {
    "few": (700, "--dtype", "f16"),
    "many": (20_011, "--dtype", "bf16"),
    "int8": (20_011, "--dtype", "bf16", "--quantize", "int8"),
    "int4": (8_200, "--dtype", "f16", "--quantize", "int4"),
    "largest": (151_936, "--dtype", "bf16"),
}


def plain_layer_and_twins(tensors):
    """The last 300 ids have the rows of the first 300, and so tie with them."""
    tensors["h.0.attn.c_proj.weight"] *= 0
    tensors["h.0.mlp.c_proj.weight"] *= 0
    tensors["wte.weight"][-300:] = tensors["wte.weight"][:300]


@pytest.fixture(scope="module", params=HEADS)
def head(request, device):
    if device == "cpu" and request.param != "few":
        pytest.skip("only a GPU has other kernels for this head")
    return HEADS[request.param]


@pytest.fixture(scope="module")
def served(head, device, tmp_path_factory):
    vocabulary, *flags = head
    heads = 5 if vocabulary < 100_000 else 1
    config = {
        "n_embd": 64 * heads,
        "n_head": heads,
        "n_inner": 64,
        "n_layer": 1,
        "n_positions": 512,
    }
    folder = make_checkpoint(
        tmp_path_factory.mktemp("head"),
        config=config,
        padding=vocabulary - 601,
        edit_tensors=plain_layer_and_twins,
    )
    with Daemon("--model", folder, *flags, "--kv-memory", "64M", device=device) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def ids(head):
    """With 64 candidates, a GPU takes the top of the smaller heads' rows in two turns."""
    size = 328 if head[0] < 100_000 else 150
    return [0, head[0] - 1, 299, *np.random.default_rng(0).integers(head[0], size=size).tolist()]


@pytest.fixture(scope="module")
def expected(served, ids):
    with served.client() as client:
        logits = client.forward(ids[:-1], layers=[], logits="all").logits[0]
    return log_softmax(logits.astype(np.float64))


@pytest.fixture(scope="module")
def slack(head):
    """`forward` multiplies quantized weights as they are, where scoring rounds them to 16 bits."""
    return 0.05 if "--quantize" in head else 1e-4


def test_stats(served, ids, expected, slack):
    with served.client() as client:
        score, plain = client.score(ids, stats=STATS), client.score(ids)
    given = expected[np.arange(len(expected)), ids[1:]][:, None]
    entropy = -(np.exp(expected) * expected).sum(-1)
    variance = (np.exp(expected) * (expected + entropy[:, None]) ** 2).sum(-1)

    assert score.logprobs == plain.logprobs
    assert score.logprobs[1:] == pytest.approx(given[:, 0], abs=slack)
    assert score.entropy[1:] == pytest.approx(entropy, abs=slack)
    assert score.variance[1:] == pytest.approx(variance, rel=slack, abs=slack)
    assert ((expected > given + slack).sum(-1) < score.rank[1:]).all()
    assert ((expected > given - slack).sum(-1) >= score.rank[1:]).all()


@pytest.mark.parametrize("count", [1, 5, 33, 64])
def test_top_logprobs(served, ids, expected, slack, count):
    with served.client() as client:
        rows = client.score(ids, top_logprobs=count).top_logprobs[1:]
    tokens, values = np.moveaxis(np.array(rows), -1, 0)
    best = -np.sort(np.partition(-expected, count)[:, :count])

    assert np.abs(values - best).max() < slack
    assert np.abs(values - np.take_along_axis(expected, tokens.astype(int), -1)).max() < slack
    assert all(row == sorted(set(row), key=lambda pair: (-pair[1], pair[0])) for row in rows)


def test_twins_tie_to_the_bit(served, head):
    ids = [1, *range(200)]
    with served.client() as client:
        top = client.score(ids, top_logprobs=64).top_logprobs[1:]
        options = {"context": ids[:1], "stats": STATS, "top_logprobs": 1}
        first, twin = (client.score([id, *ids], **options) for id in (7, head[0] - 293))
    assert (first.logprobs[0], first.rank[0]) == (twin.logprobs[0], twin.rank[0])
    pairs = [
        (id, value, row) for row in top for id, value in row if id < 300 and value > row[-1][1]
    ]
    assert pairs
    assert all((id + head[0] - 300, value) in row for id, value, row in pairs)


def test_calls_that_share_a_step_get_what_each_asks_for(served, ids, expected, slack):
    calls = []
    for length, top in [(90, 0), (150, 3), (120, 40), (70, 1)]:
        reply = {"max_tokens": 1, "temperature": 0, "top_logprobs": 2}
        calls += [("score", {"prompt": ids[:length], "top_logprobs": top, "stats": STATS[:top]})]
        calls += [("generate", {"prompt": ids[:length], **reply})]
    with Wire(served.address) as wire:
        wire.send(*(request(id, method, **args) for id, (method, args) in enumerate(calls)))
        responses = wire.responses(len(calls))

    for id, (method, args) in enumerate(calls):
        error, result = responses[id]
        length, count = len(args["prompt"]), args["top_logprobs"]
        places = np.arange(length - 1) if method == "score" else [length - 1]
        skipped = int(method == "score")
        assert error is None
        given = expected[places, result["tokens"][skipped:]]
        assert result["logprobs"][skipped:] == pytest.approx(given, abs=slack)
        if count:
            values = np.array(result["top_logprobs"][skipped:])[..., 1]
            best = -np.sort(np.partition(-expected[places], count)[:, :count])
            assert np.abs(values - best).max() < slack
