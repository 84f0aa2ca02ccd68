"""tensorctl forward, and the flags that steer it, generate, chat and score."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

from tests.support.corpus import records, tensorctl
from tests.support.kept import floats

VECTOR = floats(128)
STEERING = {"layer": -2, "vector": VECTOR, "scale": -2}
PROMPTS = ["The tide came in", "a"]


@pytest.fixture
def steer(tmp_path):
    np.save(tmp_path / "v.npy", VECTOR[None, None].astype(np.float64))
    return ["--steer", tmp_path / "v.npy", "--steer-layer", -2, "--steer-scale", -2]


def test_forward_writes_every_output_into_one_file(daemon, client, tmp_path, steer):
    flags = ["--layers", "0,-1", "--attentions", 1, "--logits", "last", *steer]
    tensorctl(daemon.address, "forward", *PROMPTS, *flags, "-o", tmp_path / "out.safetensors")
    wanted = client.forward(PROMPTS, layers=[0, -1], attentions=1, logits="last", steering=STEERING)

    found = load_file(tmp_path / "out.safetensors")
    assert found.pop("lengths").tolist() == wanted.lengths
    names = ["hidden_states.0", "hidden_states.-1", "logits", "attentions.1"]
    for name, array in zip(
        names, [*wanted.hidden_states, wanted.logits, *wanted.attentions], strict=True
    ):
        assert_array_equal(found.pop(name), array)
    assert not found


def test_forward_prints_or_writes_the_last_state_by_default(daemon, client, tmp_path):
    (wanted,) = client.forward(PROMPTS[0]).hidden_states
    output, _ = tensorctl(daemon.address, "forward", PROMPTS[0])
    assert_array_equal(np.loadtxt(output.splitlines(), np.float32), wanted[0])
    tensorctl(daemon.address, "forward", PROMPTS[0], "-o", tmp_path / "h.npy")
    assert_array_equal(np.load(tmp_path / "h.npy"), wanted)


def test_generate_is_steered(daemon, client, steer):
    output, _ = tensorctl(daemon.address, "generate", "a", "-n", 4, "-s", 1, "--logprobs", *steer)
    wanted = client.generate("a", max_tokens=4, seed=1, logprobs=True, steering=STEERING)
    assert_allclose(json.loads(output)["logprobs"], wanted.logprobs, atol=1e-4)


def test_chat_is_steered(start_daemon, tiny_checkpoint, tmp_path, steer):
    (tmp_path / "t.jinja").write_text("{{ messages[0].content }}")
    daemon = start_daemon("--model", tiny_checkpoint, "--chat-template", tmp_path / "t.jinja")
    output, _ = tensorctl(daemon.address, "chat", "a", "-n", 4, "-t", 0, "--logprobs", *steer)
    with daemon.client() as client:
        wanted = client.generate("a", max_tokens=4, temperature=0, logprobs=True, steering=STEERING)
    assert_allclose(json.loads(output)["logprobs"], wanted.logprobs, atol=1e-4)


def test_score_resumes_only_under_the_same_steering(daemon, client, tmp_path, steer):
    (tmp_path / "in.txt").write_text(PROMPTS[0])
    command = [daemon.address, "score", tmp_path / "in.txt", "-o", tmp_path / "out.jsonl"]
    tensorctl(*command, *steer)
    written = (tmp_path / "out.jsonl").read_bytes()
    wanted = client.score(PROMPTS[0], steering=STEERING).total
    assert records(written)[0]["score"]["total"] == pytest.approx(wanted, abs=1e-3)

    tensorctl(*command, *steer)
    for other in ([], [*steer[:-1], 2], [*steer[:3], 0, *steer[4:]]):
        tensorctl(*command, *other, status=2)
    assert (tmp_path / "out.jsonl").read_bytes() == written


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ([], 2, "give at least one prompt"),
        (["a", "--layers", "1;2"], 2, "--layers takes a list such as"),
        (["a", "--layers", ""], 2, "no output"),
        (["a", "--attentions", "9"], 1, "the layers of tiny are 0 to 1"),
        (["a", "--layers", "0,1", "-o", "h.npy"], 2, "has 2 outputs"),
        (["a", "--steer", "v.npy"], 2, "needs both --steer FILE and --steer-layer N"),
        (["a", "--steer", "v.npy", "--steer-layer", "x"], 2, "takes a whole number, not 'x'"),
        (["a", "--steer", "absent.npy", "--steer-layer", 1], 2, "absent.npy"),
        (["a", "--steer", "m.safetensors", "--steer-layer", 1], 2, "f32 [2, 64], expected one row"),
    ],
)
def test_mistakes(daemon, tmp_path, args, status, message):
    save_file({"rows": floats(2, 64)}, tmp_path / "m.safetensors")
    assert message in tensorctl(daemon.address, "forward", *args, status=status, cwd=tmp_path)[1]
