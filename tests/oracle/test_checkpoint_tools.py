"""What other tests take on trust: the numpy reference, and the commands in refusals."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
from transformers import AutoTokenizer, GPT2LMHeadModel

from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import failed_start
from tests.support.reference import ACTIVATIONS, Reference

IDS = np.random.default_rng(0).integers(0, 600, 100).tolist()


def run_the_command_for(folder):
    """The one in the daemon's refusal of it."""
    command = re.search(r'python3 -c ".*"', failed_start("--model", folder))[0]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(command, shell=True, check=True, cwd=folder, env=os.environ | {"PATH": path})


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "BF16", "masks": True, "misalign": 3},
        {"dtype": "F16", "tied": False, "prefix": "transformer.", "shards": 3, "padding": 7},
        {"config": {"n_inner": 200, "n_head": 4, "layer_norm_epsilon": 0.3}},
        {"config": {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}},
        *({"config": {"activation_function": name}} for name in ACTIVATIONS),
    ],
    ids=str,
)
def test_the_reference_agrees_with_transformers(tmp_path, options):
    folder = make_checkpoint(tmp_path, **options)
    model = GPT2LMHeadModel.from_pretrained(folder, attn_implementation="eager").double()
    with torch.no_grad():
        expected = model(torch.tensor([IDS])).logits[0].log_softmax(-1).numpy()
    np.testing.assert_allclose(Reference(folder).logprobs(IDS), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("shards", [1, 2])
def test_the_conversion_command_works(start_daemon, tmp_path, shards):
    folder = make_checkpoint(tmp_path)
    expected = Reference(folder).token_logprobs(IDS)
    state = list(GPT2LMHeadModel.from_pretrained(folder).state_dict().items())
    if shards == 1:
        torch.save(dict(state), folder / "pytorch_model.bin")
    else:
        for shard in range(shards):
            torch.save(dict(state[shard::shards]), folder / f"pytorch_model-{shard}.bin")
        (folder / "pytorch_model.bin.index.json").write_text("{}")
    (folder / "model.safetensors").unlink()

    run_the_command_for(folder)
    with start_daemon("--model", folder, "--dtype", "f32").client() as client:
        np.testing.assert_allclose(client.score(IDS).logprobs[1:], expected, rtol=0, atol=2e-4)


@pytest.mark.parametrize("adds_a_token", [False, True])
def test_the_merge_command_works(start_daemon, tmp_path, adds_a_token):
    base, folder = make_checkpoint(tmp_path / "base"), tmp_path / "adapter"
    model = GPT2LMHeadModel.from_pretrained(base)
    if adds_a_token:
        tokenizer = AutoTokenizer.from_pretrained(base)
        tokenizer.add_tokens(["<new>"])
        tokenizer.save_pretrained(folder)
        model.resize_token_embeddings(len(tokenizer))
    settings = peft.LoraConfig(
        target_modules=["c_attn"], fan_in_fan_out=True, init_lora_weights=False
    )
    model = peft.get_peft_model(model, settings).eval()
    model.save_pretrained(folder, save_embedding_layers=adds_a_token)
    config = folder / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"auto_mapping": None}))

    with torch.no_grad():
        logprobs = model(torch.tensor([IDS])).logits[0].log_softmax(-1)
    expected = logprobs[range(len(IDS) - 1), IDS[1:]].numpy()
    assert abs(expected - Reference(base).token_logprobs(IDS)).max() > 0.1

    run_the_command_for(folder)
    with start_daemon("--model", folder / "merged", "--dtype", "f32").client() as client:
        np.testing.assert_allclose(client.score(IDS).logprobs[1:], expected, rtol=0, atol=2e-4)
        assert (list(client.score("<new>").tokens) == [601]) == adds_a_token
