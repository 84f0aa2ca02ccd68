"""In-place operators on remote arrays, held against numpy's, in both clients."""

import copy
import random

import numpy as np
import pytest

import tensord
from tests.support.daemon import wait_until
from tests.support.service import Service

X = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4)
ROW = np.array([1, 2, 3, 4], np.float32)


@pytest.fixture
def remote(style, daemon):
    return style.connect(daemon.address)


@pytest.fixture
def check(style):
    return lambda array, expected: np.testing.assert_array_equal(
        style.wait(array.numpy()), expected, strict=True
    )


def test_a_loop_over_parameters_trains_them(remote, check):
    params = [remote.put(X), remote.put(ROW)]
    for _ in range(3):
        for p in params:
            p -= 0.5 * p
    check(params[0], X / 8)
    check(params[1], ROW / 8)


@pytest.mark.parametrize(
    "start, statement",
    [
        *[(X, f"x {each}") for each in ("+= ROW", "-= 2", "*= x", "/= 4", "**= 1", "+= x[0]")],
        (X, "x @= np.eye(4)[::-1]"),
        (X, "x[:] -= ROW"),
        (X, "x[...] *= 2"),
        (X, "x -= np.float64(0.1) * np.ones(4)"),
        (X.astype(np.float16), "x += ROW / 3"),
        (X.astype(np.int32), "x *= np.arange(4)"),
        (X.astype(np.uint8), "x += 250"),
        (np.array(2, np.float32), "x += np.array(0.5)"),
        (X > 9, "x &= X < 20"),
        (X > 9, "x |= ROW < 2"),
    ],
)
def test_every_reference_sees_what_numpy_gives(remote, check, start, statement):
    expected = start.copy()
    exec(statement, globals(), {"x": expected})
    for array in (remote.put(start), remote.reshape(start, start.shape)):
        names = {"x": array}
        exec(statement, globals(), names)
        assert names["x"] is array
        check(array, expected)


@pytest.mark.parametrize(
    "start, statement, reason",
    [
        (ROW, "x += X", r"expected \[4\]"),
        (ROW, "x += X[0, :, 0]", "broadcast"),
        (X, "x @= np.ones((4, 2), np.float32)", r"expected \[2, 3, 4\]"),
        (X.astype(np.int32), "x += 0.5", "i32 cannot hold"),
        (X.astype(np.int64), "x /= 2", "i64 cannot hold"),
        (X > 9, "x += 1", "bool cannot hold"),
    ],
)
def test_a_failure_is_raised_and_loses_nothing(style, remote, check, start, statement, reason):
    with pytest.raises((TypeError, ValueError)):
        exec(statement, globals(), {"x": start.copy()})

    for notice in (lambda x: x.numpy(), lambda x: (x * 1).numpy(), lambda _: remote.sync()):
        array = remote.put(start)
        view = array.T
        with pytest.raises(tensord.OpError, match=reason):
            exec(statement, globals(), {"x": array})
            view * 1
            style.wait(notice(array))
        check(array, start)
        check(view, start.T)
        style.wait(remote.sync())


def test_the_blocking_client_raises_at_the_operator(client):
    x = client.put(ROW)
    with pytest.raises(tensord.OpError):
        x += X


def test_an_operand_whose_failure_was_raised_before_fails_again(style, remote, check):
    x, bad = remote.put(ROW), remote.gemm(X, X)
    with pytest.raises(tensord.OpError, match="gemm"):
        style.wait(bad.numpy())
    with pytest.raises(tensord.OpError, match="gemm"):
        x += 1
        x += bad
        x += 1
        style.wait(x.numpy())
    check(x, ROW + 1)


def test_old_values_are_freed(style, start_daemon):
    remote = style.connect(start_daemon().address)
    x = remote.put(X)
    view = x[0]
    for _ in range(50):
        x += view
    style.wait(remote.sync())
    wait_until(lambda: style.wait(remote.info()).devices[0]["tensors"] == 2, "old values to go")


def test_a_weight_changes_only_in_its_array(style, remote, check):
    weight = remote.weight("tiny:ln_f.bias")
    before = style.wait(weight.numpy())
    same = weight
    weight += 1
    check(same, before + 1)
    check(remote.weight("tiny:ln_f.bias"), before)


def test_after_a_restart_it_is_lost_and_not_redone(style, device):
    with Service(device=device) as service:
        remote = style.connect(service.address)
        x = remote.put(X)
        x += 1
        style.wait(remote.sync())
        service.restart()
        with pytest.raises(tensord.TensorsLost):
            x += 1
            style.wait(x.numpy())


# ---- Views and copies ----

VIEWS = ["x.T", "x[1]", "x[:, ::2]", "x.reshape(6, 4)[1:].T", "x[1].reshape(-1)", "x[None]"]
VIEWS += ["x.swapaxes(0, 1)", "x[:1].squeeze()", "x[0, 1, 2, ...]", "x[...]", "x[:, 0].mT"]
COPIES = ["x.copy()", "copy.copy(x)", "copy.deepcopy([x])[0]", "+x", "x.flatten()", "x.clip()"]
COPIES += ["x[[1, 0]]", "x[0, 1, 2]", "x[0][1][2]", "x.T.reshape(-1)", "x[:, :2].reshape(-1)"]
COPIES += ["x.astype(np.float32)", "x[X > 3]"]


@pytest.mark.parametrize("expression", VIEWS + COPIES)
def test_a_view_follows_its_array_and_a_copy_does_not(client, expression):
    def run(x):
        taken = eval(expression, globals(), {"x": x, "copy": copy})
        x *= 2
        middle = taken + 0
        x += 1
        del x
        return np.asarray(middle).tolist(), np.asarray(taken).tolist()

    assert run(client.put(X)) == run(client.reshape(X, X.shape)) == run(X.copy())


@pytest.mark.parametrize(
    "statement",
    [
        "x[0] = 1",
        "x[-1, 1, 2] = 0.5",
        "x[:, 1] = ROW",
        "x[..., ::-2] = ROW[:2]",
        "x[:] = ROW",
        "x[0, 1:] = np.ones((1, 2, 1))",
        "x[[1, 1, 0]] = X[[0, 1, 1]] * 2",
        "x[1, [0, 2], [3, 1]] = 0",
        "x[X > 9] = -1",
        "x[:, [True, False, True]] = 7",
        "x[None, 0] = 3",
        "x[5:] = 1",
        "x[0] = x[1]",
        "x[0], x[1] = x[1], x[0]",
        "x[:, 1:] = x[:, :-1]",
        "x.fill(2)",
        "x.sort(0)",
        "x[0] += 1",
        "x[:, 1:] *= ROW",
        "x[0, 0, 0] += 1",
        "x[[0, 0]] += 1",
        "x[X > 9] -= 1",
        "x.T[1:] += 1",
        "for row in x: row /= 2",
    ],
)
def test_assignment_and_changes_through_views(remote, check, statement):
    x, expected = remote.put(X), X.copy()
    view = x.T
    for array in (x, expected):
        exec(statement, globals(), {"x": array})
    check(x, expected)
    check(view, expected.T)


@pytest.mark.parametrize(
    "statement",
    [
        "x.reshape(6, 4)[1].fill(0)",
        "x[1][::2, 0] = 0",
        "x[x > 9] = 0",
        "x[x[:, :, 0] > 5] = ROW",
        "x[x > 9] *= 2",
        "x[x > 22] = [1, 2]",
        "x[x[0, 0, 0] > 0] = 3",
        "x[0, x[0, :, 0] > 1] = 0",
        "x[x[0, 0].argmin()] = 0",
        "np.add(x, 1, out=x)",
        "np.exp2(x[0] * 0, out=x[1])",
        "x = x.reshape(6, 4) + 0; x[0] += 1",
        "x = (x + 0).reshape(6, 4); x[0] += 1; x[1:, 0] = 2",
        "x = (x + 0).T; x.reshape(-1)[0] = 9",
    ],
)
def test_assignment_that_needs_a_layout_or_a_count(client, statement):
    ours, theirs = {"x": client.put(X)}, {"x": X.copy()}
    for names in (ours, theirs):
        exec(statement, globals(), names)
    np.testing.assert_array_equal(ours["x"].numpy(), theirs["x"], strict=True)


def test_an_assignment_casts_and_a_failed_one_changes_nothing(client):
    x = client.put(np.arange(4))
    x[:2] = 7.9
    for key, value, kind in [(4, 0, IndexError), (slice(2), [1, 2, 3], tensord.OpError)]:
        with pytest.raises(kind):
            x[key] = value
    assert x.tolist() == [7, 7, 2, 3]


def test_a_traced_function_assigns(client):
    runs = []

    @client.graph
    def step(x, row, value):
        runs.append(1)
        x[row] = value
        x[x < 3] = 0
        x[:, 0] += 1

    x, expected = client.put(X), X.copy()
    for row, value in [(0, 2.0), (1, 5.0), (0, 9.0)]:
        step(x, row, value)
        step.__wrapped__(expected, row, value)
    assert x.tolist() == expected.tolist() and len(runs) == 1 + 3


def test_views_that_may_overlap_are_refused_once_their_array_is_gone(remote, check):
    x = remote.put(X)
    first, overlapping = x[0], x[:1]
    x += 1
    del x
    with pytest.raises(TypeError, match="a view cannot be changed in place"):
        first += 1
    del overlapping
    first += 1
    check(first, X[0] + 2)


def test_an_element_is_no_view(remote, check):
    x = remote.put(ROW)
    total = x[0]
    total += x[1]
    check(total, np.float32(3))
    check(x, ROW)


# ---- Traced functions ----


def test_a_traced_function_changes_its_arguments(remote, check):
    runs = []

    @remote.graph
    def step(params, rate):
        runs.append(1)
        for p in params:
            p -= rate * p + np.zeros(4)  # in f64
        return params[0], params[1].sum()

    for shape in [(2, 3, 4), (6, 4)]:
        params = [remote.put(X.reshape(shape)), remote.put(ROW)]
        view = params[0].T
        for _ in range(3):
            first, total = step(params, 0.5)
        assert first is params[0]
        check(view, X.reshape(shape).T / 8)
        check(total, ROW.sum() / 8)
    assert len(runs) == 1


def test_a_graph_sees_and_changes_the_arrays_that_it_captured(remote, check):
    def run(put, graph):
        w, count = put(X[0]), put(np.zeros((), np.int32))
        tied = w.T
        w += 1

        @graph
        def train(x):
            nonlocal w, count
            before = x @ tied
            w *= 2
            count += 1
            return before + x @ tied

        predict = graph(lambda x: x @ tied)
        results = []
        for _ in range(3):
            results += [predict(ROW), train(ROW)]
            w -= 3
        return [*results, w, count]

    for ours, theirs in zip(run(remote.put, remote.graph), run(np.copy, lambda f: f), strict=True):
        check(ours, theirs)


def test_a_value_that_a_trace_read_is_read_again(client):
    scale = client.put(np.array(2.0))
    times = client.graph(lambda x: x * float(scale))
    for expected in (2, 3, 4):
        assert times(np.array(1.0)).item() == times(np.array(1.0)).item() == expected
        scale += 1


def test_what_a_function_makes_is_new_in_each_call(remote, check):
    runs = []

    @remote.graph
    def function(x):
        runs.append(1)
        total = remote.put(ROW)
        view = total[1:]
        total += x
        return view, remote.put(ROW)

    for _ in range(3):
        view, constant = function(ROW)
        check(view, ROW[1:] * 2)
        check(constant, ROW)
        constant += 1
        view += 1
    assert len(runs) == 1


def test_a_state_that_is_made_in_the_first_call_lasts(remote, check):
    state = {}

    @remote.graph
    def accumulate(x):
        if not state:
            state["sum"] = remote.full(4, 0.0)
        state["sum"] += x

    for _ in range(4):
        accumulate(ROW)
    check(state["sum"], ROW * 4)


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_traced_function_changes_all_or_nothing(style, remote, check, is_traced):
    outside = remote.put(ROW)

    @remote.graph
    def add(x, y):
        nonlocal outside
        outside += 1
        x += y

    if is_traced:
        add(remote.put(ROW), ROW)
    x, whole = remote.put(ROW), remote.put(X)
    for arguments, reason in [
        ((ROW.copy(), ROW), "on the host"),
        ((x, x), "two ways"),
        ((x, x[::-1]), "two ways"),
        ((x, outside), "two ways"),
        ((whole[0], ROW), "a view cannot"),
    ]:
        with pytest.raises(TypeError, match=reason):
            add(*arguments)
    check(outside, ROW + is_traced)
    with pytest.raises(tensord.OpError, match="expected"):
        add(x, X)
        style.wait(x.numpy())
    check(x, ROW)
    check(whole, X)
    if is_traced:  # a first call that does not wait runs op by op
        check(outside, ROW + 1)


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_give_numpys_arrays_or_a_refusal(client, seed):
    def add_to(x, y):
        x += y
        return x * 1

    chance, traced = random.Random(seed), client.graph(add_to)
    takes = ["x.T", "x[::-1]", "x[:2]", "x[None][0]", "x.copy()", "x + 1", "x", "x[..., 1:]"]
    pairs, changes = [(client.put(X), X.copy())], 0
    for _ in range(150):
        ours, theirs = chance.choice([pairs[0], *pairs[-3:]])
        action = chance.choice(["take", "take", "drop", "add", "traced", "assign"])
        if action == "take":
            take = chance.choice(takes)
            pairs.append((eval(take, {"x": ours}), eval(take, {"x": theirs})))
        elif action == "drop" and len(pairs) > 3:
            del pairs[chance.randrange(1, len(pairs))]
        elif action == "assign":
            ours[..., :1] = theirs[..., :1] = chance.randrange(99)
        else:
            try:
                (traced if action == "traced" else add_to)(ours, 1.0)
            except TypeError:
                assert action == "traced" and theirs.base is not None
            else:
                theirs += 1
                changes += 1
        ours, theirs = chance.choice(pairs)
        np.testing.assert_array_equal(ours.numpy(), theirs)
    assert changes > 10
