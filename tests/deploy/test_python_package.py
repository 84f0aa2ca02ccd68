"""The Python client, installed into a clean environment as a user would."""

import json
import shutil
import subprocess
import sys

import pytest

import tensord
from tests.deploy.answers import ANSWER, QUESTION, TEXTS, assert_vectors_of_texts
from tests.support.daemon import ROOT, environment
from tests.support.system import require

PROGRAM = """
import importlib.metadata, importlib.resources, json, sys, tensord
assert tensord.__file__.startswith(sys.prefix), tensord.__file__
assert (importlib.resources.files("tensord") / "py.typed").is_file()
address, question, *texts = sys.argv[1:]
with tensord.Client(address) as client:
    reply, vectors = client.chat(question, temperature=0), client.embed(texts).embeddings
print(json.dumps([importlib.metadata.version("tensord"), reply.text, vectors.tolist()]))
"""


def python(folder, *args):
    """The environment's interpreter. -I keeps the checkout off its path."""
    env = environment({"PYTHONPATH": ""})
    done = subprocess.run(
        [folder / "bin/python", "-I", *args], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(venv, folder):
    # A copy, since setuptools builds within the source.
    ignored = shutil.ignore_patterns("build", "*.egg-info")
    source = shutil.copytree(ROOT / "clients/python", folder / "source", ignore=ignored)
    python(venv, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, source)
    return folder / f"tensord-{tensord.__version__}-py3-none-any.whl"


def git_url(venv, folder):
    require("git")
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}#subdirectory=clients/python"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_installs_chats_and_embeds(source, tmp_path, start_daemon, real_models):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    python(venv, "-m", "pip", "install", source(venv, tmp_path))

    daemon = start_daemon(*(f"--model={model}" for model in real_models))
    version, answer, vectors = json.loads(
        python(venv, "-c", PROGRAM, daemon.address, QUESTION, *TEXTS)
    )
    assert (version, answer) == (tensord.__version__, ANSWER)
    assert_vectors_of_texts(vectors)
