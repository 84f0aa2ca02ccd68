"""A fingerprint follows what a checkpoint stores, by the method in docs/models.md."""

import ctypes
import shutil

import numpy as np
import pytest
import safetensors
from safetensors.numpy import save_file

from tests.support import unets
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon

CHUNK = 1 << 20


class Hash(ctypes.Structure):
    _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]


XXH3 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
XXH3.restype, XXH3.argtypes = Hash, [ctypes.c_char_p, ctypes.c_size_t]


def digest(data):
    result = XXH3(bytes(data), len(data))
    return (result.high << 64 | result.low).to_bytes(16, "big")


def as_documented(settings, weight_files):
    parts = [digest(name.encode()) + digest(content) for name, content in settings.items()]
    tensors = [each for file in weight_files for each in safetensors.deserialize(file.read_bytes())]
    for name, tensor in sorted(tensors, key=lambda each: each[0].encode()):
        label, data = " ".join(map(str, [name, tensor["dtype"], *tensor["shape"]])), tensor["data"]
        chunks = [digest(data[at : at + CHUNK]) for at in range(0, len(data), CHUNK)]
        parts.append(digest(label.encode()) + digest(b"".join(chunks)))
    return digest(b"".join(parts)).hex()


@pytest.fixture(scope="module")
def fingerprint(tmp_path_factory, device):
    def of(source, **settings):
        client.load(str(source), name="m", **settings)
        result = client.info().models[0]["fingerprint"]
        client.unload("m")
        return result

    arguments = ("--allow-load", tmp_path_factory.getbasetemp())
    with Daemon(*arguments, device=device) as daemon, daemon.client() as client:
        yield of


def test_a_language_model_follows_the_method(fingerprint, tmp_path):
    make_checkpoint(tmp_path, config={"n_inner": 5000}, masks=True, shards=2)
    for name in ("generation_config.json", "tokenizer_config.json"):
        (tmp_path / name).write_text("{}")
    names = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
    settings = {name: (tmp_path / name).read_bytes() for name in names}
    assert fingerprint(tmp_path) == as_documented(settings, tmp_path.glob("*.safetensors"))


def test_so_does_one_whose_context_is_cut(fingerprint, tiny_checkpoint):
    usual = fingerprint(tiny_checkpoint)
    assert fingerprint(tiny_checkpoint, max_context=256) == usual
    assert fingerprint(tiny_checkpoint, max_context=255) == digest(f"{usual} 255".encode()).hex()


def test_a_unet_follows_the_method(fingerprint, tmp_path):
    weights = unets.random_weights(transposed=False)
    path = unets.save(weights, tmp_path / "n.safetensors", eps=0.1, upsample="nearest", note="x")
    assert fingerprint(path) == as_documented({"upsample": b"nearest", "eps": b"0.1"}, [path])


def test_the_method_has_not_changed(fingerprint, tmp_path):
    """Users keep fingerprints, so this value holds in every release."""
    weights = {
        f"{name}.weight": np.full((1, 1, size, size), 0.5, np.float32)
        for name, size in (("down.0.conv1", 3), ("down.0.conv2", 3), ("head", 1))
    }
    save_file(weights, tmp_path / "n.safetensors", {"eps": "0.1"})
    assert fingerprint(tmp_path / "n.safetensors") == "9b01e68a7ba7bacb486c73a98e7f76fa"


def test_it_ignores_place_sharding_dtype_and_unused_files(fingerprint, start_daemon, tmp_path):
    first = make_checkpoint(tmp_path / "first")
    copy = shutil.copytree(first, tmp_path / "copy")
    for name in ("README.md", "vocab.json", "merges.txt"):
        (copy / name).write_text("unused")
    sharded = make_checkpoint(tmp_path / "sharded", shards=3, misalign=5)
    with start_daemon("--model", first, "--dtype", "f32").client() as client:
        at_start = client.info().models[0]["fingerprint"]
    assert {fingerprint(each) for each in (first, copy, sharded)} == {at_start}


@pytest.mark.parametrize(
    ("name", "tokenizer"),
    [
        ("config.json", "pairs"),
        ("tokenizer.json", "pairs"),
        ("model.safetensors", "pairs"),
        ("vocab.json", "files"),
        ("merges.txt", "files"),
    ],
)
def test_it_follows_each_file(fingerprint, tmp_path, name, tokenizer):
    file = make_checkpoint(tmp_path, tokenizer=tokenizer) / name
    before, data = fingerprint(tmp_path), bytearray(file.read_bytes())
    if name == "model.safetensors":
        data[-4] ^= 1
    else:
        data += b"\n"
    file.write_bytes(data)
    assert fingerprint(tmp_path) != before


def test_it_follows_a_tokenizer_file_that_the_settings_name(fingerprint, tmp_path):
    file = (make_checkpoint(tmp_path) / "tokenizer.json").rename(tmp_path / "tokenizer.4.0.json")
    (tmp_path / "tokenizer_config.json").write_text(f'{{"fast_tokenizer_files": ["{file.name}"]}}')
    before = fingerprint(tmp_path)
    file.write_bytes(file.read_bytes() + b"\n")
    assert fingerprint(tmp_path) != before
