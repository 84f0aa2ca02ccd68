"""Clients load models only from the folders that the operator allowed."""

import json
import shutil

import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import failed_start
from tests.support.hub_cache import cache_model
from tests.support.kept import refusal

OUTSIDE = "leads outside the folders that --allow-load names"


@pytest.fixture
def allowed(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models"


@pytest.fixture
def guarded(start_daemon, allowed):
    with start_daemon("--allow-load", allowed).client() as client:
        yield client


def load(client, source):
    client.call("load", source=str(source), name="model")
    assert client.score("the tide").count > 0
    client.call("unload", name="model")


def test_no_folder_is_allowed_by_default(client, tiny_checkpoint):
    assert "--allow-load" in refusal("unsupported", load, client, tiny_checkpoint)


def test_the_flag_needs_a_folder(tmp_path, tiny_checkpoint):
    assert "--allow-load: cannot open" in failed_start("--allow-load", tmp_path / "missing")
    assert "is not a folder" in failed_start("--allow-load", tiny_checkpoint / "config.json")


def test_each_folder_counts_by_where_it_leads(start_daemon, tmp_path, allowed, tiny_checkpoint):
    (tmp_path / "link").symlink_to(allowed)
    (allowed / "other").symlink_to(tiny_checkpoint)
    shutil.copytree(tiny_checkpoint, allowed / "deep/copy")
    folders = f"{tmp_path / 'link'},{tiny_checkpoint}/"
    with start_daemon(env={"TENSORD_ALLOW_LOAD": folders}).client() as client:
        for source in ("models/deep/copy", "link/deep/../deep/copy/", "models/other"):
            load(client, f"{tmp_path}/{source}")
        load(client, tiny_checkpoint)


def test_no_path_leaves_the_folder(guarded, tmp_path, allowed, tiny_checkpoint):
    shutil.copytree(tiny_checkpoint, tmp_path / "models-2")
    (allowed / "link").symlink_to(tmp_path / "models-2")
    for source in (
        "models-2",
        "models/../models-2",
        "models/link",
        # A refusal does not tell what is there.
        "missing",
        "models/link/missing",
        "models-2/config.json",
    ):
        path = f"{tmp_path}/{source}"
        assert refusal("invalid_argument", load, guarded, path).endswith(f"{path} {OUTSIDE}")


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "tokenizer.json"])
def test_no_file_leaves_the_folder(guarded, allowed, tiny_checkpoint, file):
    copy = shutil.copytree(tiny_checkpoint, allowed / "copy")
    (copy / file).unlink()
    (copy / file).symlink_to(tiny_checkpoint / file)
    assert f"{file} {OUTSIDE}" in refusal("invalid_argument", load, guarded, copy)


def test_no_shard_leaves_the_folder(guarded, tmp_path, allowed):
    outside = make_checkpoint(tmp_path / "outside", shards=2)
    copy = shutil.copytree(outside, allowed / "copy")
    (copy / "parts").symlink_to(outside)
    index = copy / "model.safetensors.index.json"
    shards = json.loads(index.read_text())["weight_map"]
    index.write_text(json.dumps({"weight_map": {k: f"parts/{v}" for k, v in shards.items()}}))
    assert OUTSIDE in refusal("invalid_argument", load, guarded, copy)


def test_hub_ids(start_daemon, tmp_path, allowed, tiny_checkpoint):
    cache = tmp_path / "cache"
    cache_model(cache, tiny_checkpoint)
    env = {"HF_HUB_CACHE": str(cache)}
    with start_daemon("--allow-load", cache, env=env).client() as client:
        load(client, "owner/tiny")
        assert "`tensorctl pull owner/other`" in refusal("not_found", load, client, "owner/other")
        assert "Did you mean 'owner/tiny'?" in refusal("not_found", load, client, "tiny")
    with start_daemon("--allow-load", allowed, env=env).client() as client:
        for id in ("owner/tiny", "owner/other", "tiny"):
            assert refusal("invalid_argument", load, client, id).endswith(OUTSIDE)


def test_a_snapshot_reaches_its_own_blobs(start_daemon, tmp_path, tiny_checkpoint):
    snapshot = cache_model(tmp_path / "cache", tiny_checkpoint)
    other = cache_model(tmp_path / "other", tiny_checkpoint)
    with start_daemon("--allow-load", snapshot).client() as client:
        load(client, snapshot)
        (snapshot / "config.json").unlink()
        (snapshot / "config.json").symlink_to((other / "config.json").resolve())
        assert OUTSIDE in refusal("invalid_argument", load, client, snapshot)


@pytest.mark.parametrize("depth", [0, 2], ids=["snapshot", "model"])
def test_a_snapshot_reaches_the_blobs_that_models_share(
    start_daemon, tmp_path, tiny_checkpoint, depth
):
    snapshot = cache_model(tmp_path, tiny_checkpoint, shares_blobs=True)
    source = [snapshot, *snapshot.parents][depth]
    with start_daemon("--allow-load", source).client() as client:
        load(client, source)
        (tmp_path / "blobs/.huggingface-shared-blobs").unlink()  # any other folder of that name
        assert OUTSIDE in refusal("invalid_argument", load, client, source)
