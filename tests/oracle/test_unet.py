"""A U-Net that PyTorch trained, as the example saves it and as the daemon then runs it."""

import runpy
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from tests.support.c_programs import output_of
from tests.support.daemon import ROOT

TRAIN, SEGMENT = (ROOT / "examples" / f"unet_{name}.py" for name in ("train", "segment"))
WITHOUT_TORCH = "import runpy, sys; sys.modules['torch'] = None; runpy.run_path(sys.argv.pop(1))"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    output_of(sys.executable, TRAIN, folder)
    return folder


@pytest.mark.parametrize(("dtype", "unit"), [("f32", 2**-20), ("f16", 2**-11), ("bf16", 2**-8)])
def test_the_scores_are_pytorchs(start_daemon, trained, dtype, unit):
    example = runpy.run_path(str(TRAIN))
    net = example["UNet"](1, [8, 16, 24], 3)
    net.load_state_dict(load_file(trained / "shapes.safetensors"))
    pictures = torch.stack([example["draw"](37, 51)[0] for _ in range(3)])
    expected = net.double().eval()(pictures.double()).detach().numpy()

    daemon = start_daemon("--model", trained / "shapes.safetensors", "--dtype", dtype)
    with daemon.client() as client:
        scores = client.unet(pictures, model="shapes").numpy()

    assert np.abs(scores - expected).max() < 8 * unit * np.abs(expected).max()


def test_a_client_without_torch_segments_a_picture(start_daemon, trained):
    daemon = start_daemon("--model", trained / "shapes.safetensors")
    files = trained / "picture.png", trained / "result.png"
    variables = {"TENSORD_ADDRESS": daemon.address, "PYTHONPATH": str(ROOT / "clients/python")}
    output_of(sys.executable, "-c", WITHOUT_TORCH, SEGMENT, *files, **variables)

    found, labels = (np.asarray(Image.open(trained / f"{n}.png")) for n in ("result", "labels"))
    for shape in (1, 2):
        assert (found == shape)[(found == shape) | (labels == shape)].size > 50
        assert (found == labels)[(found == shape) | (labels == shape)].mean() > 0.9
