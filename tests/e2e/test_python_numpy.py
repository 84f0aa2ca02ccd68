"""numpy's own functions on remote arrays: they give numpy's results, and stay on the device."""

import operator
import sys

import numpy as np
import pytest

import tensord
from tensord._functions.names import NUMPY, STANDARD, UFUNC_METHODS
from tests.support.daemon import ROOT

RANDOM = np.random.default_rng(0)
DATA = {
    "x": RANDOM.normal(size=(3, 4)),
    "y": RANDOM.normal(size=(3, 4)),
    "c": RANDOM.normal(size=(2, 4, 3)),
    "v": np.array([0.5, -2.0, 0.5, 3.0]),
    "i": np.array([3, 0, 7, 3, 1, 7, 7]),
    "s": np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-20, -1.0, 1.0, 2.5, -3.5, 1e200, 710]),
}
HOST = DATA["y"]

UNARY = [
    *["abs", "absolute", "fabs", "negative", "positive", "sign", "signbit", "square", "sqrt"],
    *["reciprocal", "exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "sin", "cos"],
    *["tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "arccosh"],
    *["arctanh", "floor", "ceil", "trunc", "rint", "round", "around", "isnan", "isinf"],
    *["isfinite", "logical_not", "deg2rad", "rad2deg", "radians", "degrees", "conjugate"],
    *["real", "copy", "nan_to_num"],
]
BINARY = [
    *["add", "subtract", "multiply", "divide", "true_divide", "floor_divide", "remainder"],
    *["mod", "fmod", "divmod", "power", "arctan2", "hypot", "logaddexp", "minimum", "maximum"],
    *["fmin", "fmax", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"],
    *["logical_and", "logical_or", "logical_xor", "isclose"],
]
REDUCTIONS = [
    *["sum", "prod", "mean", "var", "std", "min", "max", "amin", "amax", "any", "all", "argmin"],
    *["argmax", "median", "ptp", "count_nonzero", "average", "cumsum", "cumprod", "sort"],
    *["argsort", "flip"],
]

ON_THE_DEVICE = [
    *(f"np.{name}(s[1:] if '{name}' == 'signbit' else s)" for name in UNARY),
    *(f"np.{name}(s[:, None], s)" for name in BINARY),
    *(f"np.{name}(x), np.{name}(c, axis=1)" for name in REDUCTIONS),
    *(f"np.nan{name}(np.where(x > 0, np.nan, x), 1)" for name in ("sum", "mean", "min", "max")),
    *(f"np.{name}(x, 1)" for name in UFUNC_METHODS),
    "x // 0.3, 7 // v, x % 0.3, -i // 2, -i % 4, divmod(i, 3)",
    "np.copysign(x, s[1:5])",
    "i & 5, i | i[::-1], 6 ^ i, ~i, i << 2, 1 << i, -i >> 1",
    "(x > 0) ^ (y > 0), ~(x > 0)",
    "np.invert(i), np.bitwise_xor(i, 1), np.left_shift(i, i), np.right_shift(i, 70)",
    "np.floor(i), np.ceil(i), np.round(x, 2), x.round(1), np.round(i * 9, -1), np.sign(-i)",
    "np.where(x > 0, x, 0), np.where(v, 1.0, 0.01), np.where(HOST > 0, x, HOST)",
    "np.clip(x, -1, y), np.clip(x, a_min=None, a_max=0), np.hypot(3, x), np.logical_or(i, 0)",
    "np.reshape(x, (2, -1)), np.ravel(x.T), x.ravel(), np.squeeze(x[:1]), np.transpose(c)",
    "np.expand_dims(x, (0, -1)), np.swapaxes(c, 0, 2), np.moveaxis(c, 0, -1)",
    "np.atleast_1d(v[0]), np.atleast_2d(v), np.broadcast_to(v, (2, 4))",
    "np.broadcast_arrays(v, x), np.meshgrid(v, s), np.tile(x, (2, 1, 2)), np.tile(v, 2)",
    "np.roll(x, 5), np.roll(c, (1, -1), (1, 2)), np.repeat(x, 2, 1), v.repeat(3)",
    "np.concatenate([x, HOST], axis=1), np.concatenate([v, x], None), np.append(v, 1.0)",
    "np.stack([x, y, HOST], -1), np.vstack([x, v]), np.hstack([v, 1.0]), np.hstack([x, y])",
    "np.column_stack([x, x[:, 0]]), np.split(x, 2, 1), np.array_split(i, 3), np.split(i, [2])",
    "np.take(x, i), x.take([1], 1)",
    "np.stack([v] * 1100)",
    "np.take_along_axis(x, np.argsort(y, 1), 1), np.tril(c), np.triu(x, 1)",
    "np.diag(v, -1), np.diag(x, 1), np.diagonal(c, 1, 2, 1), np.trace(x), x.trace(1)",
    "np.searchsorted(np.sort(s), s), np.sort(i).searchsorted(i, 'right'), np.isin(i, [7, 1])",
    "np.diff(x), np.diff(i, 2), np.diff(x > 0, axis=0), np.diff(v, prepend=0.0)",
    "np.percentile(x, 30), np.quantile(c, [0, 0.4, 1], axis=1), np.quantile(s, 0.5)",
    "np.average(x, 1, v), np.average(x, weights=y * y), np.std(x, ddof=1, keepdims=True)",
    "np.allclose(x, x + 1e-9), np.allclose(x, y), np.array_equal(s, s, equal_nan=True)",
    "np.dot(x, v), x.dot(y.T), np.dot(2, v), np.dot(x, c), np.dot(HOST.T, x), np.matmul(x, c)",
    "np.outer(v, x), np.inner(x, y), np.vdot(x, y), np.tensordot(c, x, ([1, 2], [1, 0]))",
    "np.einsum('ij,kj', x, y), np.einsum('bij,jk,bil->lb', c, x, c), np.einsum('ij->j', x)",
    "np.linalg.norm(x), np.linalg.norm(x, axis=1, keepdims=True)",
    "np.linalg.norm(c, axis=(1, 2))",
    "[np.linalg.norm(v, order) for order in (0, 1, 3, np.inf, -np.inf)]",
    "np.zeros_like(i), np.ones_like(x, bool), np.full_like(x, 3), np.eye(2, like=x)",
    "np.asarray(HOST, like=x), np.arange(1, 9, 3, like=x), np.zeros((2, 1), like=x)",
]
COUNTED = [
    "x[x > 0], x[x[:, 0] > 0], c[:, v > 0], x[x > 9], x[x[0, 0] > 0]",
    "np.nonzero(c > 0), np.where(i), np.argwhere(x > 0), np.flatnonzero(x > 0)",
    "np.unique(i, True, True, True), np.unique(np.tile(s[:4], 2)), np.unique(v[:0])",
    "np.bincount(i), np.bincount(i, minlength=10), np.repeat(v, i[:4])",
]


@pytest.fixture
def fetched(client, monkeypatch):
    """The sizes, in bytes, of the arrays whose values the client has asked for."""
    sizes, start_get = [], client._start_get

    def record(array):
        sizes.append(array.nbytes)
        return start_get(array)

    monkeypatch.setattr(client, "_start_get", record)
    return sizes


def leaves(value):
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def assert_same(ours, theirs):
    for remote, expected in zip(leaves(ours), leaves(theirs), strict=True):
        assert isinstance(remote, tensord.Array)
        np.testing.assert_allclose(remote.numpy(), np.asarray(expected), rtol=1e-12, strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("expression", ON_THE_DEVICE + COUNTED)
def test_functions(client, fetched, expression):
    ours = eval(expression, globals() | {name: client.put(DATA[name]) for name in DATA})
    assert set(fetched) == ({8} if expression in COUNTED else set())
    assert_same(ours, eval(expression, globals() | DATA))


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_a_chain_keeps_its_dtype(client, dtype):
    x = client.put(DATA["v"]).astype(dtype)
    for name in (*UNARY, *BINARY):
        if name != "divmod":
            result = getattr(np, name)(*[x, 2][: 1 + (name in BINARY)])
            assert result.dtype_name in (dtype, "bool"), name


def test_facts_about_an_array(client, fetched):
    x = client.put(DATA["x"])
    assert (np.shape(x), np.ndim(x), np.size(x), np.size(x, 1)) == ((3, 4), 2, 12, 4)
    assert np.result_type(x, np.float32) == np.float64 and not np.iscomplexobj(x)
    assert not np.array_equal(x, x.T) and not fetched


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("np.linalg.svd(x)", r"numpy\.linalg\.svd does not run"),
        ("np.fft.fft(x)", r"numpy\.fft\.fft does not run"),
        ("np.gcd(x, x)", r"numpy\.gcd does not run"),
        ("np.add.outer(x, x)", r"numpy\.add\.outer does not run"),
        ("np.sum(x, where=x > 0)", "with these arguments.*'where'"),
        ("np.reshape(x, -1, order='F')", "with these arguments.*'order'"),
        ("np.linalg.norm(x, 2)", "with a matrix norm"),
        ("np.einsum('ii', x)", "a letter twice"),
        ("np.exp(x, out=np.zeros((3, 4)))", "`out` on the host"),
    ],
)
def test_what_cannot_run_says_so_and_fetches_nothing(client, fetched, expression, named):
    with pytest.raises(TypeError, match=rf"{named}.*\.numpy\(\)"):
        eval(expression, globals(), {"x": client.put(DATA["x"])})
    assert not fetched


def test_printing(client, fetched):
    x, large = client.put(DATA["x"]), np.arange(90_000.0).reshape(3, 100, 300)
    assert str(x) == f"{x}" == str(DATA["x"]) and str(x.sum()) == str(x.sum().item())
    assert f"{x[0, 0]:+.3f} {x.argmax():3d}" == f"{DATA['x'][0, 0]:+.3f} {DATA['x'].argmax():3d}"
    assert round(x[0, 0], 2) == round(DATA["x"][0, 0], 2) and "abcd"[x[0].argmax()] == "c"
    assert str(client.put(large)) == str(large) and max(fetched) == 8 * 3 * 7 * 7
    with pytest.raises(TypeError, match="rank 0 takes a format"):
        f"{x:.3f}"


# ---- A host array on the left of an in-place operator ----

moves = pytest.mark.skipif(sys.version_info >= (3, 14), reason="references are no longer counted")


@moves
@pytest.mark.parametrize("symbol", ["+", "-", "*", "/", "**", "//", "%"])
def test_an_array_with_one_name_moves_to_the_device(client, fetched, symbol):
    program = f"w = np.full(4, 2, 'f4'); {{}}; w {symbol}= v"
    ours, theirs = {"np": np, "v": client.put(DATA["v"])}, {"np": np, "v": DATA["v"]}
    for other in ("same = w", "view = w[:2]", "both = [w]", "w = w[:]"):
        with pytest.raises(TypeError, match=r"client\.put"):
            exec(program.format(other), ours)
    for names in (ours, theirs):
        exec(program.format("pass"), names)
    assert not fetched
    np.testing.assert_allclose(ours["w"].numpy(), theirs["w"], rtol=1e-6, strict=True)


def test_no_other_holder_misses_a_change(client):
    def step(w):
        w += v

    v, w = client.put(DATA["v"]), np.zeros(4)
    for change in (lambda: step(w), lambda: np.add(v, v, w), lambda: operator.iadd(w, v)):
        with pytest.raises(TypeError, match=r"client\.put"):
            change()


# ---- Plain programs ----


def logistic_regression(X, y):
    w, b = np.zeros(X.shape[1]), 0.0
    for step in range(30):
        p = 1 / (1 + np.exp(-(X.dot(w) + b)))
        loss = -np.mean(y * np.log(np.clip(p, 1e-9, 1)) + (1 - y) * np.log1p(-p))
        w -= 0.5 * X.T @ (p - y) / len(y)
        b -= 0.5 * np.mean(p - y)
        if step % 10 == 0:
            print(f"step {step}: loss {loss:.6f}")
    print(f"accuracy {np.mean(np.where(p > 0.5, 1, 0) == y):.3f}, norm {np.linalg.norm(w):.6f}")
    return w, b


def k_means(X, y, k=3):
    centers = X[np.random.default_rng(1).choice(len(X), k, replace=False)].copy()
    for _ in range(5):
        labels = np.argmin(np.linalg.norm(X[:, None] - centers[None], axis=2), axis=1)
        for j in range(k):
            members = (labels == j)[:, None]
            centers[j] = np.sum(X * members, axis=0) / np.maximum(members.sum(), 1)
        print(f"inertia {np.square(X - centers[labels]).sum():.6f}")
    return centers, labels


def k_means_with_masks(X, y, k=3):
    centers = X[:k]
    for _ in range(5):
        labels = ((X[:, None, :] - centers) ** 2).sum(-1).argmin(1)
        centers = np.stack([X[labels == j].mean(axis=0) for j in range(k)])
    return centers, labels


def two_layers(X, y):
    generator = np.random.default_rng(2)
    W1, b1 = generator.normal(size=(X.shape[1], 8)) * 0.3, np.zeros(8)
    W2, b2 = generator.normal(size=(8, 2)) * 0.3, np.zeros((1, 2))
    rows = np.arange(len(X))
    for step in range(20):
        hidden = np.maximum(0, np.dot(X, W1) + b1)
        scores = np.dot(hidden, W2) + b2
        exps = np.exp(scores - np.max(scores, axis=1, keepdims=True))
        probabilities = exps / np.sum(exps, axis=1, keepdims=True)
        if step % 10 == 0:
            print("loss", round(-np.log(probabilities[rows, y]).mean(), 6))
        gradient = probabilities.copy()
        gradient[rows, y] -= 1
        gradient /= len(X)
        back = gradient @ W2.T
        back[hidden <= 0] = 0
        W2 -= hidden.T @ gradient
        b2 -= gradient.sum(axis=0, keepdims=True)
        W1 -= X.T @ back
        b1 -= back.sum(axis=0)
    print(f"accuracy {(np.argmax(scores, axis=1) == y).mean():.3f}")
    return W1, b1, W2, b2


@moves
@pytest.mark.parametrize(
    ("program", "numbers"),
    [(logistic_regression, 5), (k_means, 5), (two_layers, 3), (k_means_with_masks, 15)],
)
def test_a_plain_program_runs_on_its_inputs_device(client, fetched, capsys, program, numbers):
    """It fetches the numbers that it prints. The last fetches the count of each mask instead."""
    X = np.random.default_rng(3).normal(size=(200, 5))
    y = (X[:, 0] * X[:, 1] + X[:, 2] > 0).astype(int)
    expected, printed = program(X, y), capsys.readouterr().out

    results = program(client.put(X), client.put(y))
    assert len(fetched) == numbers and max(fetched) <= 8
    assert capsys.readouterr().out == printed
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs, rtol=1e-9, strict=True)


# ---- The array API standard ----

STANDARD_CALLS = [
    "xp.zeros((2, 1)), xp.ones(2, dtype=xp.int32), xp.full((2,), 7), xp.full((), True)",
    "xp.arange(5), xp.arange(1, 0, -0.25), xp.linspace(0, 1, 4), xp.eye(2, 3, k=1)",
    "xp.linspace(0, 1, 4, endpoint=False), xp.asarray([1, 2], dtype=xp.float32)",
    "xp.asarray([x[0], x[1]]), xp.from_dlpack(HOST), xp.astype(x, xp.int32), xp.empty((0,))",
    "xp.concat([x, y], axis=1), xp.permute_dims(c, (2, 0, 1)), xp.unstack(x, axis=1), c.mT",
    "xp.add(xp.astype(v, xp.float32), v[0]), xp.pow(v, 2), xp.vecdot(x, v), xp.acos(x / 9)",
    "xp.cumulative_sum(x, axis=1, include_initial=True), xp.std(x, axis=0, correction=1)",
    "xp.unique_all(i), xp.unique_counts(v), xp.unique_inverse(i), xp.sort(xp.unique_values(v))",
]


@pytest.mark.parametrize("expression", STANDARD_CALLS)
def test_the_standards_functions(client, expression):
    remote = {name: client.put(DATA[name]) for name in DATA}
    xp = remote["x"].__array_namespace__()
    ours = eval(expression, globals() | remote | {"xp": xp})
    assert_same(ours, eval(expression, globals() | DATA | {"xp": np}))


def test_the_namespace(client, daemon):
    i = client.put(DATA["i"])
    xp = i.__array_namespace__(api_version="2023.12")
    assert xp is (i + 1).__array_namespace__() and xp.zeros(1).device is client
    assert xp.argsort(i, descending=True).tolist() == [2, 5, 6, 0, 3, 4, 1]
    assert xp.isdtype(i.dtype, ("bool", "integral")) and xp.finfo(xp.float32).eps == 2.0**-23
    assert list(xp.__array_namespace_info__().dtypes(kind="real floating")) == [
        "float32",
        "float64",
    ]
    with daemon.client() as other:
        moved = xp.asarray(i, device=other)
        assert moved.__array_namespace__() is not xp and moved.tolist() == i.tolist()
    with pytest.raises(ValueError, match="2024.12"):
        i.__array_namespace__(api_version="2099.12")


def test_the_manual_lists_the_functions():
    manual = (ROOT / "docs/arrays.md").read_text()
    assert [name for name in NUMPY.keys() - STANDARD.keys() if f"`{name}`" not in manual] == []
