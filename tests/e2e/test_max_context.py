"""What caps a model's context, and what a call then finds."""

import asyncio

import pytest

import tensord
from tests.support.checkpoints import make_checkpoint
from tests.support.corpus import tensorctl
from tests.support.daemon import failed_start
from tests.support.families import decoder
from tests.support.kept import refusal
from tests.support.load import state
from tests.support.reference import Reference

PAGE = 32 * 2 * 128 * 2 * 4  # bytes: positions, keys and values, width, layers, f32


@pytest.fixture
def start(start_daemon, tiny_checkpoint):
    return lambda *args: start_daemon("--model", tiny_checkpoint, "--dtype", "f32", *args)


@pytest.fixture
def config(tmp_path):
    def write(*lines):
        (tmp_path / "conf").write_text("\n".join(lines))
        return ["--config", tmp_path / "conf"]

    return write


def contexts(daemon):
    with daemon.client() as client:
        return {model["name"]: model["context"] for model in client.info().models}


def test_every_call_keeps_to_the_cap(start, tiny_checkpoint):
    daemon, reference = start("--max-context", 50, "--max-batch", 3), Reference(tiny_checkpoint)
    ids = list(range(1, 61))
    assert (contexts(daemon), state(daemon)["kv_memory"]) == ({"tiny": 50}, 3 * 2 * PAGE)
    with daemon.client() as client:
        reply = client.generate(ids[:40], max_tokens=99, temperature=0, ignore_eos=True)
        assert (reply.tokens, reply.finish_reason) == (reference.greedy(ids[:40], 10), "length")
        assert "tiny holds 50" in refusal("too_large", client.generate, ids)
        assert "tiny holds 50" in refusal("too_large", client.call, "forward", prompt=ids)
        windows = [*reference.token_logprobs(ids[:50]), *reference.token_logprobs(ids[25:])[-10:]]
        assert client.score(ids).logprobs[1:] == pytest.approx(windows, abs=1e-4)


def test_a_small_kv_cache_cuts_the_context_and_says_so(start):
    daemon = start("--kv-memory", 3 * PAGE + 5)
    assert contexts(daemon) == {"tiny": 96}
    assert "its context is cut to 96" in daemon.log and "--kv-memory" in daemon.log
    with daemon.client() as client:
        assert len(client.generate([1], max_tokens=999, ignore_eos=True).tokens) == 95
    assert "cut" not in start("--kv-memory", 3 * PAGE, "--max-context", 96).log


def test_a_cut_that_follows_the_free_memory_is_rounded_so_that_starts_agree(start_daemon, tmp_path):
    # A full context would take 2 TiB.
    shape = {"head_dim": 256, "num_hidden_layers": 8, "max_position_embeddings": 1 << 24}
    folder = make_checkpoint(tmp_path / "long", config=decoder("llama", 64, 8, 8, **shape))
    daemon = start_daemon("--model", folder, "--dtype", "f32", "--max-batch", 1)
    held, context = state(daemon)["kv_memory"] // (128 << 10), contexts(daemon)["long"]
    assert context.bit_count() == 1 and context <= held < 2 * context
    assert f"its context is cut to {context:,}" in daemon.log


def test_for_one_model_in_the_config_file(start, config, tiny_checkpoint):
    keys = config("max_context = 200", "max-context.v1.5-b = 64", "max_context.tiny = 240")
    daemon = start("--model", f"v1.5-b={tiny_checkpoint}", *keys)
    assert contexts(daemon) == {"tiny": 200, "v1.5-b": 64}


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["max_context.tinny = 5"], "a setting for 'tinny', and no language model"),
        (["max_context.tiny = 5", "max_context.tiny = 6"], "line 2: max_context.tiny is set twice"),
        (["max_context.tiny = many"], "max_context.tiny: 'many' is not a whole number"),
        (["max_context. = 5"], "expected max_context.MODEL = N"),
        (["threads.tiny = 5"], "threads cannot be set for one model"),
    ],
)
def test_mistakes_in_the_config_file(config, tiny_checkpoint, lines, cause):
    assert cause in failed_start("--model", tiny_checkpoint, *config(*lines))


def test_in_a_load_through_each_client(start_daemon, config, tiny_checkpoint):
    keys = config("max_context = 200", "max_context.named = 80", "max_models = 5")
    daemon = start_daemon("--allow-load", tiny_checkpoint.parent, *keys)

    async def load():
        async with tensord.AsyncClient(daemon.address, "") as client:
            await client.load(tiny_checkpoint, name="asyncio", max_context=50)

    tensorctl(daemon.address, "load", "--max-context", "40", f"tensorctl={tiny_checkpoint}")
    asyncio.run(load())
    with daemon.client() as client:
        refusal("invalid_argument", client.load, tiny_checkpoint, max_context=-1)
        client.load(tiny_checkpoint, name="python", max_context=60)
        client.load(tiny_checkpoint, name="greedy", max_context=1000)
        client.load(tiny_checkpoint, name="named")
    expected = {"tensorctl": 40, "asyncio": 50, "python": 60, "greedy": 200, "named": 80}
    assert contexts(daemon) == expected
