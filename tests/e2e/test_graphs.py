"""Graphs: their checks, their plans, and that an op gives the same bits in one as alone."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensord
from tests.ops.case import Refusal, groups
from tests.ops.tensors import Tensor
from tests.support.kept import Kept, floats, node, packed, refusal
from tests.support.load import wait_for_state
from tests.support.tensor_wire import TensorWire
from tests.support.wire import request

X = floats(3, 5)
MIB = 1 << 20

# A plan is walked, then captured, then replayed.
RUNS = range(3)


@pytest.fixture
def kept(client):
    return Kept(client)


@pytest.fixture(scope="module")
def output_counts(daemon):
    with daemon.client() as client:
        return {op["name"]: len(op["outputs"]) for op in client.describe()["ops"]}


def captures_during(kept, work):
    before = kept.device()["graph_captures"]
    work()
    return kept.device()["graph_captures"] - before


def outcome(kept, method, **args):
    """The outputs as they were sent, or the error's code."""
    try:
        result = kept.call(method, **args)
        return result and result["outputs"]
    except tensord.Error as error:
        return error.code


@pytest.mark.parametrize("group", [g for g in groups() if not g.huge], ids=lambda g: g.name)
def test_every_case_gives_the_same_bits_in_a_graph(kept, device, output_counts, group):
    outputs = [f"y{i}" for i in range(output_counts[group.op])]
    captures = kept.device()["graph_captures"]
    compared = 0
    for case in group:
        if any(isinstance(value, dict) for value in case.attributes.values()):
            continue  # it is about a live attribute, which an op alone cannot have
        names = [f"x{i}" for i in range(len(case.inputs))]
        inputs = [
            n if isinstance(x, Tensor) else x for n, x in zip(names, case.inputs, strict=True)
        ]
        attrs = {k: np.asarray(v).tolist() if np.ndim(v) else v for k, v in case.attributes.items()}
        attrs = {k: v.item() if isinstance(v, np.generic) else v for k, v in attrs.items()}
        for name, value in zip(names, case.inputs, strict=True):
            if isinstance(value, Tensor):
                kept.put(name, value)

        is_large = sum(x.raw.nbytes for x in case.inputs if isinstance(x, Tensor)) > MIB
        given = inputs if is_large else list(map(packed, case.inputs))
        alone = outcome(kept, "op", op=group.op, inputs=given, attrs=attrs)
        assert isinstance(alone, str) == isinstance(case, Refusal), f"{case}: {alone!s:.80}"
        nodes = [{"op": group.op, "inputs": names, "attrs": attrs, "outputs": outputs}]
        error = outcome(kept, "graph_define", name="g", inputs=names, nodes=nodes, outputs=outputs)
        for run in RUNS[:2] if device == "cpu" else RUNS:  # the CPU has nothing to replay
            is_same = (error or outcome(kept, "graph_run", name="g", inputs=inputs)) == alone
            assert is_same, f"{case} differs in run {run}"
        compared += not isinstance(case, Refusal)
    captures = kept.device()["graph_captures"] - captures
    assert captures == 0 if device == "cpu" else captures >= compared


@pytest.mark.parametrize(
    ("nodes", "code", "cause"),
    [
        ([node("nag", ["x"], "y")], "not_found", "node 0: "),
        ([node("neg", ["y"], "y")], "invalid_argument", "node 0: neg: 'y' is not an input"),
        ([node("neg", ["x"], "z")], "invalid_argument", "output 0: 'y' is not"),
        ([node("neg", ["x"], "y")] * 2, "invalid_argument", "node 1: neg: the name 'y' already"),
        ([node("neg", ["x"], "x")], "invalid_argument", "the name 'x' already"),
        ([node("neg", ["x"], "a:b")], "invalid_argument", "colon"),
        ([node("neg", ["x"], "y", "z")], "invalid_argument", "outputs has length 2, expected 1"),
        ([node("neg", ["x", "x"], "y")], "invalid_argument", "has 2 inputs"),
        ([node("add", ["x"], "y")], "invalid_argument", "input 1, b, is missing"),
        ([node("neg", ["x"], "y", axis=1)], "invalid_argument", "axis"),
        ([node("neg", ["tiny:w"], "y")], "not_found", "no weight named 'w'"),
        ([node("sum", ["x"], "y", axis={"input": "x"})], "invalid_argument", "axis"),
        ([node("rand", [], "y", shape=[1], seed={"input": "s"})], "invalid_argument", "'s' is not"),
        ([node("transformer_block", ["x"], "y", model="m")], "not_found", "no model is named 'm'"),
    ],
)
def test_a_bad_definition_is_refused_and_its_runs_repeat_the_error(kept, nodes, code, cause):
    kept.define(["x"], [node("neg", ["x"], "y")], ["y"])
    message = refusal(code, kept.define, ["x"], nodes, ["y"])
    assert message.startswith("graph g: ") and cause in message
    assert refusal(code, kept.run, X, keep=["y"]) == message
    assert refusal(code, kept.get, "y") == message
    kept.define(["x"], [node("abs", ["x"], "y")], ["y"])
    assert_array_equal(kept.run(X), abs(X))


def test_a_malformed_definition_marks_the_graph_and_no_tensor(kept):
    kept.put("g", X)
    kept.define(["x"], [node("neg", ["x"], "y")], ["y"])
    message = refusal("invalid_argument", kept.define, ["x"], 7, ["y"])
    assert refusal("invalid_argument", kept.run, X) == message
    assert_array_equal(kept.get("g"), X)
    kept.call("graph_free", name="g")
    refusal("not_found", kept.run, X)


def test_a_definition_that_times_out_in_the_queue_marks_the_graph(daemon):
    graph = {"name": "g", "inputs": [], "nodes": [node("neg", [X], "y")], "outputs": ["y"]}
    with TensorWire(daemon.address) as wire:
        wire.call("graph_define", **graph)
        owed = wire.pause(daemon)
        wire.send(request(9000, "sync"), request(9001, "graph_define", **graph, timeout_ms=1))
        wait_for_state(daemon, open_calls=1)
        error, _ = wire.responses(owed + 2)[9001]
        assert error["code"] == "deadline_exceeded"
        wire.failure("cancelled", "graph_run", name="g")


def test_failed_definitions_are_bounded_and_take_no_room_from_graphs(start_daemon):
    with start_daemon("--max-graph-nodes", 2).client() as client:
        kept = Kept(client)
        for name in "abc":
            kept.define(["x"], [node("neg", ["x"], "y")], ["y"], name)
            refusal("invalid_argument", kept.define, [], [], ["y"], name)
        refusal("invalid_argument", kept.run, X, name="b")
        refusal("not_found", kept.run, X, name="c")
        assert kept.device()["graphs"] == 0


def test_a_bad_run_names_the_node_and_marks_its_names(kept):
    kept.define(["a", "b"], [node("neg", ["a"], "c"), node("add", ["c", "b"], "d")], ["d"])
    kept.put("y", X)
    assert "expected 2" in refusal("invalid_argument", kept.run, X)
    message = refusal("invalid_argument", kept.run, X, floats(4), keep=["y"])
    assert message.startswith("graph g: node 1: add: ")
    assert refusal("invalid_argument", kept.run, "y", X) == message
    kept.call("restore", names=["y"])
    assert not kept.run("y", X).any()


def test_a_graph_belongs_to_its_connection_until_it_is_freed(daemon, kept):
    kept.define(["x"], [node("neg", ["x"], "y")], ["y"])
    with daemon.client() as other:
        refusal("not_found", Kept(other).run, X)
    kept.define(["x"], [node("abs", ["x"], "y")], ["y"])
    assert_array_equal(kept.run(X), abs(X))
    kept.call("graph_free", name="g")
    refusal("not_found", kept.run, X)
    refusal("not_found", kept.call, "graph_free", name="g")


def test_nodes_take_constants_and_kept_tensors_as_they_are_at_each_run(kept):
    kept.put("w", X)
    nodes = [node("mul", ["x", 2], "a"), node("add", ["a", X], "b"), node("sub", ["b", "w"], "y")]
    kept.define(["x"], nodes, ["y"])
    for run in range(12):
        x, w = floats(3, 5, seed=run), floats(5 if run % 2 else 1, seed=run + 50)
        kept.put("w", w)
        assert_array_equal(kept.run(x), x * 2 + X - w)
    kept.call("free", names=["w"])
    assert "'w'" in refusal("not_found", kept.run, X)


@pytest.mark.parametrize("rows", [3, 700])
def test_each_node_sees_all_that_the_nodes_before_it_wrote(kept, rows):
    """On a GPU a node starts before the last has ended, and they reuse each other's memory."""
    x = np.arange(rows * 251, dtype=np.int32).reshape(rows, 251)
    nodes, expected = [], x
    for i in range(8):
        nodes += [
            node("sum", [f"x{i}"], f"sum{i}", axis=0),
            node("cast", [f"sum{i}"], f"row{i}", dtype="i32"),
            node("bitwise_not", [f"x{i}"], f"not{i}"),
            node("bitwise_xor", [f"not{i}", f"row{i}"], f"xor{i}"),
            node("add", [f"xor{i}", f"x{i}"], f"x{i + 1}"),
        ]
        expected = (~expected ^ expected.sum(0, dtype=np.int32)) + expected
    kept.put("start", x)
    kept.define(["x0"], nodes, ["x8"])
    for _ in RUNS:
        assert_array_equal(kept.run("start"), expected)


def test_an_output_may_be_an_input_a_repeat_or_read_again(kept):
    nodes = [node("neg", ["x"], "a"), node("topk", ["a"], "b", None, k=5)]
    kept.define(["x"], nodes, ["x", "a", "b", "a"])
    for run in RUNS:
        x = floats(5, seed=run)
        same, first, ordered, _ = kept.run(x, keep=[None, None, None, "again"])
        assert_array_equal([same, first, ordered, kept.get("again")], [x, -x, -np.sort(x), -x])


def test_an_input_may_be_nil_or_a_number(kept):
    kept.define(
        ["x", "g", "n"], [node("rms_norm", ["x", "g"], "a"), node("add", ["a", "n"], "y")], ["y"]
    )
    for run in range(8):
        gain = None if run % 2 else floats(5)
        assert_array_equal(kept.run(X, gain, run), kept.op("rms_norm", X, gain) + np.float32(run))


def test_live_attributes_change_from_run_to_run(kept):
    state = ["p", "m", "v"]
    for name, value in zip(state, [X, 0 * X, 0 * X], strict=True):
        kept.put(name, value)
    live = {"lr": {"input": "lr"}, "step": {"input": "step"}}
    nodes = [node("adamw", ["p", "grad", "m", "v"], "p2", "m2", "v2", **live)]
    kept.define([*state, "grad", "lr", "step"], nodes, ["p2", "m2", "v2"])

    p, m, v = X, 0 * X, 0 * X
    for step in range(1, 20):
        grad = floats(3, 5, seed=step)
        kept.run(*state, grad, 0.1 / step, step, keep=state)
        p, m, v = kept.op("adamw", p, grad, m, v, lr=0.1 / step, step=step)
        assert_array_equal([kept.get(name) for name in state], [p, m, v])
    assert "one number" in refusal("invalid_argument", kept.run, *state, X, floats(2), 1)
    assert "step" in refusal("invalid_argument", kept.run, *state, X, 0.1, 0)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "name", "good", "bad"),
    [
        ("adamw", [abs(X)] * 4, {"step": 1}, "lr", 0.5, [np.nan, np.inf, -1.0, -1, True]),
        ("adamw", [abs(X)] * 4, {}, "step", 2, [0, 1.5]),
        ("full", [], {"shape": [2], "dtype": "u8"}, "value", 255, [300, -1, np.nan]),
        ("rand", [], {"shape": [2]}, "seed", 1, [1.5, True]),
    ],
)
def test_a_number_is_checked_as_the_attribute_that_it_feeds(
    kept, output_counts, op, inputs, attrs, name, good, bad
):
    outputs = [f"y{i}" for i in range(output_counts[op])]
    kept.define(["n"], [node(op, inputs, *outputs, **attrs, **{name: {"input": "n"}})], outputs)
    for value in bad * 2:  # with a new plan, and with one that has run
        alone = refusal("invalid_argument", kept.op, op, *inputs, **attrs, **{name: value})
        assert refusal("invalid_argument", kept.run, value) == f"graph g: node 0: {alone}"
        assert_array_equal(kept.run(good), kept.op(op, *inputs, **attrs, **{name: good}))


def test_each_run_and_node_gets_a_seed_unless_it_has_one(kept):
    seeds = [{}, {}, {"seed": 5}, {"seed": {"input": "seed"}}]
    nodes = [node("randn", [], f"y{i}", shape=[4], **seed) for i, seed in enumerate(seeds)]
    kept.define(["seed"], nodes, [f"y{i}" for i in range(4)])
    chosen = set()
    for run in range(5):
        first, second, fixed, live = kept.run(run)
        chosen |= {first.tobytes(), second.tobytes()}
        assert_array_equal(fixed, kept.op("randn", shape=[4], seed=5))
        assert_array_equal(live, kept.op("randn", shape=[4], seed=run))
    assert len(chosen) == 10


def test_a_bad_index_in_a_replay_is_reported(kept):
    kept.define(["i"], [node("gather", [X, "i"], "y")], ["y"])
    for index in (0, 1, 2):
        assert_array_equal(kept.run(np.array([index])), X[[index]])
    assert "gather: " in refusal("invalid_argument", kept.run, np.array([3]))
    assert_array_equal(kept.run(np.array([1])), X[[1]])


def test_a_model_in_a_graph_gives_what_its_ops_give(kept):
    ids = np.array([[3, 1, 4, 1, 5]])
    steps = [("gather", ["tiny:wte.weight", "h0"], {})]
    steps += [("transformer_block", [f"h{i + 1}"], {"model": "tiny", "layer": i}) for i in (0, 1)]
    steps += [("gemm", ["h3", "tiny:h.0.mlp.c_fc.weight"], {})]
    kept.put("h0", ids)
    for i, (op, inputs, attrs) in enumerate(steps):
        kept.op(op, *inputs, keep=[f"h{i + 1}"], **attrs)

    nodes = [node(op, inputs, f"h{i + 1}", **attrs) for i, (op, inputs, attrs) in enumerate(steps)]
    kept.define(["h0"], nodes, ["h4"])
    for _ in RUNS:
        assert_array_equal(kept.run(ids), kept.get("h4"))


def test_intermediates_share_memory_and_are_placed_once(start_daemon):
    with start_daemon().client() as client:
        kept = Kept(client)
        kept.put("x", np.zeros(MIB // 8, np.int64))
        nodes = [node("sub", [f"v{i}", "one"], f"v{i + 1}") for i in range(100)]
        kept.define(["v0", "one"], nodes, ["v100"])
        for run in range(1, 8):
            kept.run("x", 1, keep=["x"])
            assert kept.device()["tensor_memory_used"] == 3 * MIB
            assert (kept.get("x") == -100 * run).all()


@pytest.mark.parametrize("size", [100, 2 * MIB], ids=["small", "large"])
def test_tensors_that_keep_moving_cost_few_captures(kept, device, size):
    kept.define(["x"], [node("add", ["x", 1], "a"), node("add", ["a", 1], "y")], ["y"])
    kept.put("x0", np.zeros(size, np.int32))

    def chain():
        for i in range(20):
            kept.run(f"x{i}", keep=[f"x{i + 1}"])

    assert captures_during(kept, chain) in ([0] if device == "cpu" else range(1, 7))
    for i in range(21):
        assert (kept.get(f"x{i}") == 2 * i).all()


def test_each_shape_is_captured_once_and_the_cache_is_bounded(start_daemon, device):
    with start_daemon().client() as client:
        kept = Kept(client)
        kept.define(["x"], [node("neg", ["x"], "a"), node("abs", ["a"], "y")], ["y"])

        def run_all(shapes, times):
            for shape in shapes * times:
                assert_array_equal(kept.run(floats(*shape)), abs(floats(*shape)))

        captures = captures_during(kept, lambda: run_all([(1,), (2,), (1, 2)], 10))
        assert captures == (0 if device == "cpu" else 3)

        run_all([(i, 0) for i in range(100)], 1)
        used = kept.device()["tensor_memory_used"]
        run_all([(0, i) for i in range(300)], 1)
        assert kept.device()["tensor_memory_used"] == used
