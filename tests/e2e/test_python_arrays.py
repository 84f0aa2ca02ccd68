"""The Python client's remote arrays, held against numpy."""

import inspect
import pickle
import sys

import numpy as np
import pytest

import tensord
from tensord._trace import MAY_BE_INPUT
from tests.support.c_programs import output_of
from tests.support.daemon import ROOT

X = (np.random.default_rng(0).permutation(60).reshape(3, 4, 5) - 20).astype(np.float32)
W = X[0].T.copy()
MASK = X[:, :, 0] > 0

EXPRESSIONS = [
    *["x + 1", "2 - x", "x * x", "x / 4", "1 / (x + 0.5)", "x**2", "-x", "+x", "abs(x)"],
    *["x @ W", "W.T @ x[0].T", "X - x", "np.float32(2) * x", "x[0] @ W[:, 0]", "x[0, 0] @ W"],
    *["x < 3", "3 < x", "x <= X[0]", "x >= 0", "x == 7", "x != 7", "X > x - 1"],
    *["(x > 0) & (x < 9)", "(x > 9) | (x < 0)", "~(x > 0)", "(X > 3) & (x < 9)"],
    *["np.exp(x / 50)", "np.maximum(x, 0)", "x.clip(-3, 3)", "x.clip(max=3)"],
    *["x.astype(np.float16)", "x.astype('int32')", "x.astype(bool)", "x.astype(float)"],
    *["x.reshape(6, -1)", "x.reshape((60,))", "x.flatten()", "x[:1].squeeze()"],
    *["x.T", "x.transpose(1, 0, 2)", "x.transpose((2, 0, 1))", "x.swapaxes(0, -1)"],
    *["x.sum()", "x.sum(1)", "x.sum(axis=(0, 2), keepdims=True)", "x.mean((-1, 0))"],
    *["x.var()", "x.std(-1, ddof=1)", "x.var((1, 2))", "x[0].prod(0)", "x.min(0)", "x.max()"],
    *["x.argmax()", "x.argmin(1, keepdims=True)", "x.cumsum(1)", "x.cumsum()", "x.argsort()"],
    *["np.sum(x)", "np.mean(x, axis=0)", "np.std(x)", "np.max(x)", "np.min(x, 1, keepdims=True)"],
    *["np.var(x, (0, 1), ddof=1)", "np.prod(x[0], 0)", "np.any(x > 30, 1)", "np.all(x > 0)"],
    *["np.sum(x, dtype=np.int32)", "np.mean(x, 1, np.float64)", "x.argsort(None)"],
    *["(x > 30).any(1)", "(x > -19).all((0, 1))", "(x > 0).sum()"],
    *["x[1]", "x[-1, 2]", "x[1, 2, 3]", "x[()]", "x[...]", "x[np.int64(1)]"],
    *["x[1:]", "x[:, ::2, 1:-1]", "x[::-1]", "x[5:9]", "x[..., -1]", "x[0, ..., 1:3]"],
    *["x[None]", "x[:, None, 1]", "x[..., None]", "x[[2, 0, -1]]", "x[:, [[0, 1], [3, 3]]]"],
    *["x[[]]", "x[1, [0, 2]]", "x[0, :, [1, 2]]", "x[[0, 1], [2, -1]]", "x[..., [0, 1], [2, 3]]"],
    *["x[[[0], [2]], 1:, [1, 4]]", "x[:, [1], None, [2]]", "x[MASK]", "x[:, MASK[0]]"],
    *["x[x[0, 0].argsort()[:0]]", "x[0][x[0].argmax(0), np.arange(5)]", "list(x)[2]"],
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_it_feels_like_numpy(client, expression):
    expected = np.asarray(eval(expression, globals(), {"x": X}))
    # One of the two has a shape that the client knows, and the other has not.
    for x in (client.put(X), client.reshape(X, X.shape)):
        remote = eval(expression, globals(), {"x": x})
        assert isinstance(remote, tensord.Array)
        got = remote.numpy()
        assert (remote.shape, remote.dtype) == (got.shape, got.dtype)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(got, expected, rtol=1e-6)


def test_conversions(client):
    x = client.put(X)
    assert (len(x), x.ndim, x.size, x.nbytes, x.dtype_name) == (3, 3, 60, 240, "f32")
    assert (float(x.max()), int(x.min()), x.max().item(), bool(x.max() > 0)) == (39, -20, 39, True)
    assert x.tolist() == X.tolist() == np.asarray(x, np.float64).tolist() == x.mT.mT.tolist()
    assert repr(x) == "<tensord.Array f32 [3, 4, 5]>"

    x.numpy()[:] = 0
    np.testing.assert_array_equal(x.numpy(), X)


@pytest.mark.parametrize(
    "data, dtype",
    [
        (X.T, "f4"),
        (X[::-1, ::2], "f4"),
        (np.broadcast_to(X[0], (2, 4, 5)), "f4"),
        (X.astype(">f4"), "f4"),
        (X.astype(">i2").T, "i4"),
        (X.astype(np.int8), "i4"),
        (abs(X).astype(np.uint32), "i8"),
        (X.astype(np.longlong), "i8"),
        (np.frombuffer(bytes(range(9)), "f4", 2, offset=1), "f4"),
        (np.zeros((2, 0), np.float16), "f2"),
        (MASK, "?"),
        (np.float32(2), "f4"),
        ([[1.5, 2]], "f8"),
        (7, "i8"),
    ],
)
def test_what_it_takes(client, data, dtype):
    expected = np.asarray(data).astype(dtype)
    np.testing.assert_array_equal(client.put(data).numpy(), expected, strict=True)


def test_bf16(client):
    ml_dtypes = pytest.importorskip("ml_dtypes", reason="ml_dtypes is not installed")
    half = (X / 7).astype(ml_dtypes.bfloat16)
    for remote in (client.put(half.T).T, client.put(X / 7).astype(ml_dtypes.bfloat16)):
        assert remote.dtype == half.dtype
        assert remote.numpy().tobytes() == half.tobytes()


def test_bf16_without_ml_dtypes(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    half = client.cast(X, "bf16")
    with pytest.raises(ImportError, match="pip install ml_dtypes"):
        half.numpy()
    np.testing.assert_array_equal(half.astype("f32").numpy(), X)


def test_text_needs_no_numpy(daemon):
    program = """if True:
        import sys
        sys.modules["numpy"] = None
        import tensord
        with tensord.Client() as client:
            print(len(client.generate("The", max_tokens=2, ignore_eos=True).tokens))
        """
    path = ":".join([str(ROOT / "clients/python"), *sys.path])
    assert (
        output_of(sys.executable, "-c", program, TENSORD_ADDRESS=daemon.address, PYTHONPATH=path)
        == "2\n"
    )


def test_mistakes_that_the_client_sees(client, daemon):
    x = client.put(X)
    for mistake, kind, reason in [
        (lambda: client.put(X.astype("c8")), TypeError, "no dtype complex64"),
        (lambda: x + np.ones(1, "u8"), TypeError, "add: .*uint64"),
        (lambda: client.put(np.ma.masked_less(X, 0)), TypeError, "masked"),
        (lambda: x.astype(np.int8), TypeError, "no dtype int8"),
        (lambda: x[3], IndexError, "out of range"),
        (lambda: x[0, 0, 0, 0], IndexError, "too many"),
        (lambda: (-x)[[0], [0], 0, 0], IndexError, "too many"),
        (lambda: x[1.5], IndexError, "not an integer"),
        (lambda: x[MASK[0]], IndexError, "mask of 4"),
        (lambda: x[client.put(MASK[0])], IndexError, "mask of 4"),
        (lambda: x.sum((0, 0)), ValueError, "repeated"),
        (lambda: np.sum(x, out=np.zeros(())), TypeError, "`out`"),
        (lambda: bool(x), ValueError, "ambiguous"),
        (lambda: pickle.dumps(x), TypeError, "numpy"),
        (lambda: client.weight("wte.weight"), ValueError, "gpt2:wte.weight"),
        (lambda: client.softmax(x, scale=object()).numpy(), tensord.OpError, "softmax"),
    ]:
        with pytest.raises(kind, match=reason):
            mistake()
    with daemon.client() as other, pytest.raises(ValueError, match="another client"):
        other.relu(x)


@pytest.mark.parametrize("expression", ["~x", "x & x", "x | (x > 0)", "(x > 0) ^ 1.0", "x << 1"])
def test_the_bitwise_operators_refuse_floats(client, expression):
    for x in (client.put(X), client.reshape(X, X.shape)):
        with pytest.raises(tensord.OpError, match="integers or bools, not f32"):
            eval(expression, {"x": x}).numpy()


def test_a_failure_names_the_first_op_that_failed(client):
    x = client.put(X)
    y = client.softmax(x @ x + 1)
    for use in (y.numpy, lambda: y.shape):
        with pytest.raises(tensord.OpError, match="^invalid_argument: gemm") as caught:
            use()
        assert pickle.loads(pickle.dumps(caught.value)).op == "gemm"
    assert "failed: gemm" in repr(y)
    client.sync()

    client.op("absent", x)
    with pytest.raises(tensord.OpError, match="absent"):
        client.sync()
    client.sync()
    np.testing.assert_array_equal(x.numpy(), X)


@pytest.mark.parametrize("width", [1, 5_000_000])
def test_a_bad_index_is_an_error(client, width):
    rows = client.full((2, width), 1.0, "f32")
    with pytest.raises(tensord.OpError, match="gather") as caught:
        rows[client.arange(3)].numpy()
    assert caught.value.op == "gather"


def test_weights(client):
    weight = client.weight("tiny:wte.weight")
    values = weight.numpy()
    assert weight.shape == values.shape == (len(values), client.info().models[0]["width"])
    np.testing.assert_array_equal(client.gather("tiny:wte.weight", [3]).numpy(), values[[3]])
    with pytest.raises(tensord.Error, match="absent"):
        client.weight("tiny:absent").numpy()


def test_every_op_is_a_method_that_sends_what_the_daemon_describes(client, monkeypatch):
    sent = []

    def record(op, inputs, attrs, outputs=1):
        sent[:] = op, list(inputs), dict(attrs), outputs
        return [None] * outputs

    monkeypatch.setattr(client, "_apply", record)
    ops = client.describe()["ops"]
    for op in ops:
        method, attrs = getattr(client, op["name"]), op["attrs"]
        parameters = inspect.signature(method).parameters
        assert set(parameters) == {each["name"] for each in op["inputs"] + attrs}
        for attr in attrs:
            default = inspect.Parameter.empty if attr["required"] else attr.get("default")
            assert parameters[attr["name"]].default == default, (op["name"], attr)

        inputs = [each["name"] for each in op["inputs"]]
        given = {each["name"]: [each["name"]] for each in attrs}
        method(*([inputs] if op["name"] == "concat" else inputs), **given)
        assert sent == [op["name"], inputs, given, len(op["outputs"])]
    live = {(op["name"], at["name"]) for op in ops for at in op["attrs"] if at["may_be_input"]}
    assert live == MAY_BE_INPUT
