"""The asyncio client, against the daemon and against scripted peers."""

import asyncio
import functools
import gc
import inspect

import numpy as np
import pytest

import tensord
from tests.support.daemon import PATIENCE
from tests.support.mock_daemon import HANG_UP, MockDaemon, chunk, endless


def in_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


def connect(address, timeout=PATIENCE, **options):
    return tensord.AsyncClient(address, "", timeout=timeout, **options)


def test_it_has_the_blocking_clients_methods():
    def methods(kind):
        found = inspect.getmembers(kind, inspect.isfunction)
        return {name: inspect.signature(it).parameters for name, it in found if name[0] != "_"}

    assert methods(tensord.AsyncClient) == methods(tensord.Client)


@in_a_loop
async def test_text_results_are_the_blocking_clients(daemon, client):
    async with connect(daemon.address) as ours:
        assert await ours.ping() == "pong"
        assert (await ours.info()).models == client.info().models
        assert await ours.describe() == client.describe()
        assert await ours.tokenize("The cat") == client.tokenize("The cat")
        assert await ours.detokenize([5, 6]) == client.detokenize([5, 6])
        assert await ours.score("The cat") == client.score("The cat")
        assert await ours.generate("The", seed=1) == client.generate("The", seed=1)
        assert await ours.submit("ping") == "pong"
        with pytest.raises(tensord.Error, match="top_p"):
            await ours.generate("The", top_p=2)

        async def stream_joins(seed):
            stream = ours.stream("The", seed=seed, max_tokens=30)
            return "".join([each.text async for each in stream]) == (await stream.result()).text

        assert all(await asyncio.gather(*map(stream_joins, range(8))))


@in_a_loop
async def test_connecting(start_daemon, tmp_path):
    (tmp_path / "token").write_text("secret")
    daemon = start_daemon("--token-file", tmp_path / "token", "--listen", "tcp:127.0.0.1:0")
    with pytest.raises(tensord.Error, match="unauthenticated"):
        await tensord.AsyncClient(daemon.addresses[-1], "wrong")
    with pytest.raises(tensord.Unavailable, match="no daemon"):
        await connect(f"unix:{tmp_path}/absent")

    client = tensord.AsyncClient(daemon.addresses[-1], "secret")
    with pytest.raises(tensord.Unavailable, match="not connected"):
        client.put([1])
    assert await (await client).arange(3).tolist() == [0, 1, 2]
    client.close()


@in_a_loop
async def test_arrays(daemon):
    async with connect(daemon.address) as client:
        data = np.arange(6, dtype=np.float32).reshape(2, 3)
        x = client.put(data)
        data[:] = 0  # put has taken a copy
        y = (x @ x.T)[0]
        with pytest.raises(RuntimeError, match="await"):
            _ = y.shape
        assert (await y).shape == (2,)
        assert await y.tolist() == [5, 14]
        assert (await client.weight("tiny:ln_f.bias")).ndim == 1

        double = client.graph(lambda x: x + x)
        assert [await double(np.array(n)).item() for n in range(3)] == [0, 2, 4]
        with pytest.raises(tensord.OpError, match="gemm"):
            await client.relu(x @ x)
        client.op("absent")
        with pytest.raises(tensord.OpError, match="absent"):
            await client.sync()


@in_a_loop
async def test_tasks_move_large_tensors_and_long_chains_together(start_daemon):
    daemon = start_daemon("--listen", "tcp:127.0.0.1:0", "--max-open-calls", 16)

    async def work(client, seed):
        data = np.random.default_rng(seed).integers(0, 1 << 30, 1_300_000 + seed)
        total = client.put(0)
        for _ in range(200):
            total = total + 1
        return np.array_equal(await (total + data).numpy(), data + 200)

    for address in daemon.addresses:
        async with connect(address) as client:
            abandoned = asyncio.ensure_future(work(client, 9))
            await asyncio.sleep(0)
            abandoned.cancel()
            del abandoned
            assert all(await asyncio.gather(*(work(client, seed) for seed in range(3))))
            while (await client.info()).devices[0]["tensors"]:
                gc.collect()
                await asyncio.sleep(0.05)  # the abandoned chain is still being sent


@in_a_loop
async def test_cancellation_reaches_the_daemon():
    with MockDaemon(endless) as peer:
        async with connect(peer.address) as client:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(client.generate("The"), 0.05)
            async for _ in client.stream("The"):
                break
            pending = client.submit("generate")
            with pytest.raises(TimeoutError):
                await pending.result(timeout=0.01)
            assert await pending.cancel() is True
            with pytest.raises(tensord.Error, match="cancelled"):
                await pending
    assert [call[1] for call in peer.received] == ["generate", "cancel"] * 3


@in_a_loop
async def test_a_deep_pipeline_does_not_deadlock():
    with MockDaemon(lambda id, method, args: [[1, id, None, args["text"]]]) as peer:
        async with connect(peer.address) as client:
            texts = [str(number) * 4000 for number in range(500)]
            assert await asyncio.gather(*(client.call("echo", text=it) for it in texts)) == texts


@in_a_loop
async def test_the_end_of_the_connection_fails_every_wait():
    def script(id, method, args):
        return [chunk(id, "a", 1), HANG_UP] if method == "generate" else []

    with MockDaemon(script) as peer:
        async with connect(peer.address, reconnect_timeout=0) as client:
            array = client.put([1.0])
            stream = client.stream("The")
            assert (await anext(stream)).text == "a"
            for wait in (lambda: anext(stream), lambda: array, array.numpy, client.ping):
                with pytest.raises(tensord.Unavailable, match="closed the connection"):
                    await wait()
