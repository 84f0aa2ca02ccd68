"""U-Nets that the daemon loads. tests/ops has them with a client's weights."""

import numpy as np
import pytest

import tensord
from tests.support.c_programs import output_of
from tests.support.daemon import BUILD, Daemon, failed_start
from tests.support.http import HTTP, Http
from tests.support.kept import floats, refusal
from tests.support.unets import Reference, random_weights, save

UNIT = {"f32": 10 * 2.0**-24, "f16": 2.0**-11, "bf16": 2.0**-8}
NORMED = random_weights(norm=True)
INTERPOLATING = random_weights(norm=True, transposed=False)


def without(weights, *words):
    return {name: each for name, each in weights.items() if not any(w in name for w in words)}


# The weights, the settings, and the shape of an input.
NETWORKS = {
    "normed": (NORMED, {}, (2, 2, 19, 14)),
    "bare": (without(NORMED, "bias", "norm1", "norm2.weight"), {"eps": 0.3}, (1, 2, 4, 4)),
    "nearest": (INTERPOLATING, {"upsample": "nearest"}, (1, 2, 9, 15)),
    "bilinear": (INTERPOLATING, {"upsample": "bilinear", "align_corners": True}, (1, 2, 9, 15)),
    "signal": (random_weights((3, 4, 5, 6), rank=1, norm=True), {}, (3, 2, 45)),
    "volume": (random_weights((3, 5), rank=3, norm=True), {}, (1, 2, 4, 5, 7)),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("unets")
    for name, (weights, settings, _) in NETWORKS.items():
        save(weights, root / f"{name}.safetensors", **settings)
    return root


@pytest.fixture(scope="module")
def mixed(root, tiny_checkpoint, device):
    """The U-Net comes first, where a language model would be the default."""
    models = ("--model", root / "normed.safetensors", "--model", tiny_checkpoint)
    with Daemon(*models, "--allow-load", root, "--dtype", "f32", *HTTP, device=device) as daemon:
        yield daemon


def assert_runs(client, name, dtype="f32"):
    weights, settings, shape = NETWORKS[name]
    x = floats(*shape)
    expected = Reference(weights, **settings)(x)
    errors = np.abs(client.unet(x, model=name).numpy() - expected)
    assert errors.max() < 8 * UNIT[dtype] * np.abs(expected).max()


@pytest.mark.parametrize("dtype", UNIT)
def test_every_kind_of_network(start_daemon, root, dtype):
    models = [word for name in NETWORKS for word in ("--model", root / f"{name}.safetensors")]
    with start_daemon(*models, "--dtype", dtype).client() as client:
        for name in NETWORKS:
            assert_runs(client, name, dtype)
        assert {(m["architecture"], m["dtype"]) for m in client.info().models} == {("unet", dtype)}
        assert client.info().devices[0]["kv_memory"] == 0
        assert "no language model is loaded" in refusal("not_found", client.generate, [1])


def test_a_graph_gives_the_same_bits(mixed):
    with mixed.client() as client:
        segment = client.graph(lambda x: client.unet(x, model="normed"))
        for shape in [(1, 2, 8, 8), (2, 2, 5, 11)] * 2:
            alone = client.unet(floats(*shape), model="normed").numpy()
            assert segment(floats(*shape)).numpy().tobytes() == alone.tobytes()


def test_a_thousand_sizes_keep_no_memory(start_daemon, root):
    with start_daemon("--model", root / "normed.safetensors").client() as client:
        for size in range(1000):
            client.unet(floats(1, 2, 4 + size % 40, 4 + size // 40), model="normed").numpy()
        client.sync()
        assert client.info().devices[0]["tensor_memory_used"] == 0


def test_it_comes_and_goes(mixed, root, tmp_path):
    outside = save(NORMED, tmp_path / "outside.safetensors")
    (root / "link.safetensors").symlink_to(outside)
    with mixed.client() as client:
        client.load(str(root / "nearest.safetensors"))
        assert_runs(client, "nearest")
        client.unload("nearest")
        refusal("not_found", assert_runs, client, "nearest")
        for source in (outside, root / "link.safetensors"):
            refusal("invalid_argument", client.load, str(source))


def test_each_kind_of_model_refuses_the_others_work(mixed):
    x = floats(1, 2, 4, 4)
    with mixed.client() as client:
        assert client.generate([1], max_tokens=2, ignore_eos=True).tokens
        for method in ("generate", "score", "forward"):
            message = refusal("invalid_argument", client.call, method, prompt=[1], model="normed")
            assert "normed is a U-Net" in message
        for op, arguments, message in (
            (client.unet, {"model": "tiny"}, "tiny is a language model"),
            (client.unet, {"model": "normed", "upsample": "nearest"}, "a model has its own"),
            (client.transformer_block, {"model": "normed", "layer": 0}, "normed is a U-Net"),
        ):
            with pytest.raises(tensord.OpError, match=message):
                op(x if op == client.unet else x[0], **arguments).numpy()
    with Http(mixed) as web:
        assert web.complete(model="normed").failure[:2] == (400, "invalid_argument")
        assert [each["id"] for each in web.get("/v1/models").json["data"]] == ["tiny"]


@pytest.mark.parametrize(
    ("weights", "settings", "message"),
    [
        ({"wte.weight": floats(2, 2)}, {}, "For a language model, give the folder"),
        (without(NORMED, "head"), {}, "it has no tensor head.weight"),
        (without(NORMED, "up.1.norm2.running_var"), {}, "no tensor up.1.norm2.running_var"),
        (INTERPOLATING, {}, "save it with the metadata upsample"),
        (NORMED | {"gate.weight": floats(2)}, {}, "gate.weight has no place in this U-Net"),
        (NORMED | {"head.bias": floats(1)}, {}, "head: bias has shape [1]"),
        (NORMED | {"down.1.norm1.bias": floats(5)}, {}, "down.1.norm1: bias has shape [5]"),
        (NORMED | {"head.bias": np.zeros(3)}, {}, "head.bias is F64"),
        (NORMED | {"down.0.norm1.running_var": -np.ones(4, "f4")}, {}, "down.0.conv1 has a weight"),
        (NORMED, {"eps": "small"}, "eps is 'small', expected a positive number"),
        (INTERPOLATING, {"upsample": "cubic"}, "upsample is 'cubic'"),
        (INTERPOLATING, {"upsample": "trilinear"}, "trilinear is for 3 spatial axes, not 2"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_file_that_is_no_such_network(mixed, root, weights, settings, message):
    path = save(weights, root / "wrong.safetensors", **settings)
    with mixed.client() as client, pytest.raises(tensord.Error) as refused:
        client.load(str(path))
    assert message in refused.value.message
    assert path.name in refused.value.message


def test_weights_beyond_f16(start_daemon, root):
    path = save(NORMED | {"head.weight": NORMED["head.weight"] * 1e7}, root / "big.safetensors")

    with start_daemon("--model", path).client() as client:
        assert client.info().models[0]["dtype"] == "bf16"
    assert "head has weights beyond" in failed_start("--model", path, "--dtype", "f16")


def test_tensorctl_passes_over_it_for_the_default_model(mixed):
    def tensorctl(*args):
        return output_of(BUILD / "tensorctl", *args, TENSORD_ADDRESS=mixed.address)

    assert "tiny" in tensorctl("bench", "--calls", "1", "--streams", "1", "--json")
    assert "logprob" in tensorctl("score", __file__)
    assert "normed" in tensorctl("info")
