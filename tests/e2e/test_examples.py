"""The examples in examples/ and in the manuals.

test_c_tensors.py runs softmax.c, test_compress.py runs compress.py, test_python_vectors.py runs
search.py, and
tests/oracle/test_unet.py runs those of the U-Net.
"""

import os
import re
import sys

import pytest

from tests.support.c_programs import compile_program, output_of
from tests.support.daemon import BUILD, ROOT

EXAMPLES = ROOT / "examples"
PRINTED = {
    "arrays.py": "each row sums to [1. 1. 1. 1.]\nthe op that failed: gemm\n",
    "async_tasks.py": "pi is about 3.1\n",
    "gaussian_process.py": "f(1.57) = 1.0 +- 0.0\nf(4.71) = -1.0 +- 0.0\nf(12.00) = 0.0 +- 1.0\n",
    "training.py": "weights: [ 1. -2.  3.]\n",
}


@pytest.fixture
def run(daemon):
    return lambda *command: output_of(
        *command,
        TENSORD_ADDRESS=daemon.address,
        PYTHONPATH=f"{ROOT / 'clients/python'}:{os.environ.get('PYTHONPATH', '')}",
        PATH=f"{BUILD}:{os.environ['PATH']}",
    )


def test_every_example_is_run():
    files = {path.name for path in EXAMPLES.iterdir() if path.is_file()}
    elsewhere = {"softmax.c", "unet_train.py", "unet_segment.py", "compress.py", "search.py"}
    assert files == {*PRINTED, "files.sh", "stock_rpc.py", *elsewhere}


@pytest.mark.parametrize("name", PRINTED)
def test_python(run, name):
    assert run(sys.executable, EXAMPLES / name).endswith(PRINTED[name])


def test_shell(run):
    assert run("sh", EXAMPLES / "files.sh") == "# y: f32 [2]\n-0.5 -4.5\n"


def test_a_stock_library(run, daemon):
    pytest.importorskip("aio_msgpack_rpc", reason="aio-msgpack-rpc is not installed")
    printed = run(sys.executable, EXAMPLES / "stock_rpc.py", daemon.path)
    assert printed.startswith("x @ x = (7.0, 10.0, 15.0, 22.0)\n")


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize("page", ["python.md", "arrays.md"])
def test_the_python_manuals(run, page):
    for block in blocks(page, "python"):
        assert run(sys.executable, "-c", block)


def test_the_manual_of_images(run):
    (block,) = blocks("images.md", "python")
    assert run(sys.executable, "-c", block) == "(1, 8, 16, 16)\n"


def test_the_c_manual(run, tmp_path):
    for block in blocks("c.md", "c"):
        (tmp_path / "example.c").write_text(block)
        assert run(compile_program(tmp_path / "example.c", tmp_path))
