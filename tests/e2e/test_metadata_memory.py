"""The host memory behind names, graphs and plans is counted, and has a limit."""

import pytest

from tests.support.daemon import wait_until
from tests.support.kept import Kept, floats, node, refusal
from tests.support.process import is_sanitized
from tests.support.tensor_wire import resident_bytes

MIB = 1 << 20


def define_chain(kept, count, name="g"):
    nodes = [node("neg", [f"v{i}"], f"v{i + 1}") for i in range(count)]
    kept.define(["v0"], nodes, [f"v{count}"], name=name)


def counted(kept):
    return kept.device()["metadata_memory"]


@pytest.fixture
def small(start_daemon):
    return start_daemon("--max-metadata-memory", "1MiB")


def test_the_count_follows_what_a_graph_really_takes(start_daemon):
    daemon = start_daemon()
    if is_sanitized(daemon):
        pytest.skip("a sanitizer adds to every allocation")
    with daemon.client() as client:
        kept = Kept(client)
        define_chain(kept, 30_000)
        kept.run(floats(2))
        resident, before = resident_bytes(daemon), counted(kept)
        define_chain(kept, 30_000, name="h")
        kept.run(floats(2), name="h")
        assert resident_bytes(daemon) - resident < 1.25 * (counted(kept) - before)


def test_all_connections_share_the_limit(small):
    with small.client() as one, small.client() as two:
        first, second = Kept(one), Kept(two)
        define_chain(first, 500)
        assert "(max_metadata_memory)" in refusal("out_of_memory", define_chain, second, 500)
        one.call("graph_free", name="g")
        define_chain(second, 500)
        assert MIB / 2 < counted(second) <= MIB


def test_idle_plans_give_way(small):
    with small.client() as one, small.client() as two:
        first, second = Kept(one), Kept(two)
        define_chain(first, 100)
        for size in range(1, 30):
            assert first.run(floats(size)).shape == (size,)
        assert MIB * 0.75 < counted(first) <= MIB
        define_chain(second, 400)
        assert first.run(floats(1)).shape == (1,)


def test_names_and_their_failures_count_until_they_go(small):
    with small.client() as watcher:
        with small.client() as client:
            kept = Kept(client)
            refusal("not_found", kept.define, [], [node("no_such_op", [])], [])
            for batch in range(10):
                names = [f"{batch}{i:0250}" for i in range(400)]
                refusal("not_found", kept.op, "no_such_op", keep=names)
            assert MIB * 0.9 < counted(kept) <= MIB
            assert "(max_metadata_memory)" in refusal("out_of_memory", kept.zeros, "n" * 255, 1)
        wait_until(lambda: counted(Kept(watcher)) == 0, "the count to return")
