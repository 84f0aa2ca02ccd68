"""What each program in targets/ starts from: its seeds, and a dictionary."""

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.fuzz import call_seeds, file_seeds, gguf_seeds, grammar_seeds, http_seeds
from tests.support.chats import HERMES, make_chat_checkpoint
from tests.support.conversations import make_model
from tests.support.encoders import make_embedder, make_reranker

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Target:
    seeds: Callable[[], Iterable[bytes]]
    sources: tuple[str, ...]  # patterns for the code under test, whose strings are the dictionary
    max_size: int = 4096


_OPS = (
    "kernels/ops/ops.def",
    "kernels/ops/attributes.c",
    "proto/core/dtype.c",
    "proto/wire/tensor.c",
)

_TOKENIZER_PARTS = ("", "files/", "normalize/", "split/", "subword/", "template/")

TARGETS = {
    "connection": Target(call_seeds.connection, ("server/rpc/*.c", "server/params/*.c", *_OPS)),
    "http": Target(
        http_seeds.http,
        ("server/http/*.c", "server/http/routes/**/*.c", "server/params/shared_params.c"),
    ),
    "op": Target(call_seeds.op, _OPS, max_size=2048),
    "npy": Target(file_seeds.npy, ("clients/cli/op/npy.c",), max_size=1024),
    "corpus": Target(file_seeds.corpus, ("clients/cli/corpus/text/*.c",), max_size=2048),
    "config_file": Target(
        file_seeds.config_file, ("server/config/*.c", "proto/wire/address.c"), max_size=2048
    ),
    "jinja": Target(file_seeds.jinja, ("engine/text/jinja/*.c",), max_size=2048),
    "grammar": Target(
        grammar_seeds.grammar, ("engine/text/grammar/*.c", "engine/text/grammar/schema/*.c")
    ),
    "safetensors": Target(file_seeds.safetensors, ("proto/core/safetensors.h",)),
    "checkpoint": Target(file_seeds.checkpoint, ("engine/model/*.c",), max_size=16384),
    "gguf": Target(gguf_seeds.gguf, ("engine/**/gguf_*.c",), max_size=8192),
    "unet": Target(
        file_seeds.unet,
        ("engine/model/arch/unet.c", "kernels/ops/shapes/unet_layers.c"),
        max_size=8192,
    ),
    "tokenizer": Target(
        file_seeds.tokenizer,
        tuple(f"engine/text/{part}*.c" for part in _TOKENIZER_PARTS),
        max_size=8192,
    ),
}

# A string without white space, an escape or a conversion is more likely a key than a message.
_WORD = re.compile(r"[^\s\\%\x80-\U0010ffff]{1,40}")
_STRING = re.compile(r"""^#include.*|//.*|'(?:\\.|[^'])'|"((?:\\.|[^"\\])*)\"""", re.MULTILINE)

# The rows of our tables turn a name into a string.
_ROW = re.compile(r"\b(?:TD_OP\(|TD_PARAM_\w+\(\w+, |FIELD\(|LIMIT\(|ATTRIBUTE\()(\w+)")


def write_dictionary(name: str, path: Path) -> Path:
    """Writes the words that the target's sources compare with, in libFuzzer's format."""
    sources = [source for pattern in TARGETS[name].sources for source in ROOT.glob(pattern)]
    strings = {string for source in sources for string in _STRING.findall(source.read_text())}
    strings |= {word for source in sources for word in _ROW.findall(source.read_text())}
    path.write_text("".join(f'"{word}"\n' for word in sorted(strings) if _WORD.fullmatch(word)))
    return path


def write_models(folder: Path) -> Path:
    """Those that the targets' daemon serves."""
    encoder: dict[str, Any] = {"width": 8, "layers": 1, "hidden": 8, "context": 16}
    make_model(folder / "tiny")
    make_chat_checkpoint(folder / "talker", HERMES)
    make_embedder(folder / "embedder", **encoder)
    make_reranker(folder / "reranker", **encoder)
    return folder


def write_seeds(name: str, folder: Path, most: int | None = None) -> Path:
    folder.mkdir()
    for number, seed in enumerate(itertools.islice(TARGETS[name].seeds(), most)):
        assert len(seed) <= TARGETS[name].max_size, f"seed {number} has {len(seed)} bytes"
        (folder / f"{number:04}").write_bytes(seed)
    return folder
