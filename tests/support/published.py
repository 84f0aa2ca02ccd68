"""The published models, and the prose that they are checked on."""

import os
import subprocess
from pathlib import Path

from tests.support.daemon import BUILD, ROOT

GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PYTHIA = "EleutherAI/pythia-160m"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
EMBEDDERS = [
    MINILM,
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
]
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
PROSE = (ROOT / "tests/real/prose.txt").read_text()
PROMPTS = ["The lighthouse keeper climbed the stairs and", "In 1905, a young clerk", "def main():"]


def find_model(source: str | None = None) -> Path:
    """A checkpoint's folder, pulled if need be. GPT2_FOLDER can stand in for GPT-2."""
    source = source or os.environ.get("GPT2_FOLDER") or GPT2
    if Path(source).is_dir():
        return Path(source)
    pulled = subprocess.run(
        [BUILD / "tensorctl", "pull", source], check=True, stdout=subprocess.PIPE, text=True
    )
    return Path(pulled.stdout.strip())
