"""tensorctl pull with a tag, which chooses one GGUF model on the mock hub."""

import json
from contextlib import closing

import numpy as np
import pytest

from tests.e2e.test_pull import Puller, files_in
from tests.support.checkpoints import make_checkpoint
from tests.support.corpus import tensorctl
from tests.support.daemon import failed_start
from tests.support.families import decoder
from tests.support.gguf_files import Type, write_gguf
from tests.support.mock_hub import MODEL, MockHub


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    def add_other_type(tensors):
        tensors["blk.0.ffn_up.weight"] = (np.zeros((192, 36), np.uint8), Type.IQ4_NL)

    root = tmp_path_factory.mktemp("repository")
    config = decoder("llama", 64, 2, num_hidden_layers=1)
    source = make_checkpoint(tmp_path_factory.mktemp("source"), config=config)
    write_gguf(root / "tiny-Q4_0.gguf", source, types="Q4_0", metadata={"about": "x" * 1_500_000})
    write_gguf(root / "Q8_0/tiny-q8_0.gguf", source, types="Q8_0", tensors_in_a_part=7)
    write_gguf(root / "tiny-IQ4_NL.gguf", source, edit_tensors=add_other_type)
    write_gguf(root / "tiny.BF16.gguf", source, metadata={"llama.expert_count": 8})
    others = ["mmproj-tiny-Q4_0.gguf", "a-Q5_0.gguf", "b-Q5_0.gguf", "../x-Q6_K.gguf", "README.md"]
    return files_in(root) | dict.fromkeys(others, b"something else")


@pytest.fixture
def hub(files):
    with closing(MockHub(dict(files))) as running:
        yield running


@pytest.fixture
def pull(hub, tmp_path):
    return Puller(hub, tmp_path)


def test_it_fetches_one_model_alone_which_the_daemon_then_finds(pull, hub, start_daemon):
    pull(model=f"{MODEL}:Q4_0")
    assert pull.output == f"{pull.snapshot}/tiny-Q4_0.gguf\n"
    assert files_in(pull.snapshot) == {"tiny-Q4_0.gguf": hub.files["tiny-Q4_0.gguf"]}
    env = {"HF_HUB_CACHE": str(pull.cache)}
    log = failed_start("--model", f"{MODEL}:Q8_0", env=env)
    assert f"only tiny-Q4_0. To finish the download, run `tensorctl pull {MODEL}:Q8_0`" in log

    pull(model=f"{MODEL}:Q8_0")
    assert len(files_in(pull.snapshot / "Q8_0")) == 2
    daemon = start_daemon("--model", f"{MODEL}:Q4_0", "--allow-load", pull.cache, env=env)
    listed = json.loads(tensorctl(daemon.address, "list", "--json", env=env)[0])
    assert [(row["name"], row["state"]) for row in listed][1:] == [(f"{MODEL}:q8_0", "pulled")]
    with daemon.client() as client:
        client.load(f"{MODEL}:Q8_0")
        served = {model["name"]: model["quantization"] for model in client.info().models}
    assert served == {"tiny:Q4_0": "Q4_0", "tiny:Q8_0": "Q8_0"}


def test_a_second_pull_fetches_only_what_is_missing(pull, hub):
    pull(model=f"{MODEL}:Q8_0")
    pull(model=f"{MODEL}:Q8_0", HF_HUB_OFFLINE=1)
    (pull.snapshot / "Q8_0/tiny-q8_0-00002-of-00002.gguf").unlink()
    assert "has to be downloaded" in pull(model=f"{MODEL}:Q8_0", HF_HUB_OFFLINE=1, status=1)
    pull(model=f"{MODEL}:Q8_0")
    assert len(files_in(pull.snapshot)) == len(hub.downloads()) == 2


@pytest.mark.parametrize(
    ("tag", "message"),
    [
        (":IQ4_NL", "its type IQ4_NL is not supported"),
        (":BF16", "llama.expert_count is not supported"),
        (":F16", "no GGUF model for 'F16', only "),
        (":Q6_K", "no GGUF model for 'Q6_K'"),
        (":Q5_0", "a-Q5_0, b-Q5_0"),
        (":a-Q5_0", "not a GGUF file"),
        ("", f"add a tag, as in {MODEL}:Q4_K_M"),
    ],
)
def test_a_refusal_comes_before_any_download(pull, hub, tag, message):
    assert message in pull(model=MODEL + tag, status=1)
    assert hub.downloads() == []


def test_no_check_downloads_it_anyway(pull):
    pull("--no-check", model=f"{MODEL}:IQ4_NL")
    assert list(files_in(pull.snapshot)) == ["tiny-IQ4_NL.gguf"]
