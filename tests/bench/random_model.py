"""Writes a checkpoint of any size in seconds, for timing: its weights repeat one random block."""

import contextlib
import functools
import itertools
import json
import math
import os
import string
import struct
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tests.bench.shapes import Shape, Sizes
from tests.support.bpe import ALPHABET, END_TOKEN, added_token, describe_tokenizer, spell

BLOCK_VALUES = 1_048_573  # a prime, so that no two rows of a matrix are the same


@functools.cache
def _normal() -> np.typing.NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(BLOCK_VALUES, np.float32)


@functools.cache
def _block(mean: float, deviation: float) -> memoryview:
    """In bf16."""
    values = _normal() * np.float32(deviation) + np.float32(mean)
    return memoryview((values.view(np.uint32) >> 16).astype(np.uint16).tobytes())


def _block_for(name: str, size: tuple[int, ...], width: int) -> memoryview:
    """Products keep their input's scale, within a small factor, and the gains are near 1."""
    if len(size) == 2:
        return _block(0, width**-0.5)
    return _block(0 if name.endswith("bias") else 1, 0.1)


def _write_shard(path: Path, tensors: Sizes, width: int) -> None:
    ends = list(itertools.accumulate((2 * math.prod(size) for size in tensors.values()), initial=0))
    spans = dict(zip(tensors, itertools.pairwise(ends), strict=True))
    entries = {
        name: {"dtype": "BF16", "shape": size, "data_offsets": spans[name]}
        for name, size in tensors.items()
    }
    header = json.dumps({"__metadata__": {"format": "pt"}, **entries}).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for name, (start, end) in spans.items():
            block = _block_for(name, tensors[name], width)
            left, first = end - start, start % len(block)  # so that tensors differ
            while left:
                left -= file.write(block[first : first + left])
                first = 0


def _write_tokenizer(path: Path, size: int) -> None:
    """Byte-level BPE: the bytes, then ever longer runs of letters, then the end token."""
    letters = spell(" " + string.ascii_letters)
    runs = (run for n in itertools.count(2) for run in itertools.product(letters, repeat=n))
    words = list(map("".join, itertools.islice(runs, size - len(ALPHABET) - 1)))
    description = describe_tokenizer(len(ALPHABET) + 1)
    description["added_tokens"] = [added_token(END_TOKEN, size - 1, special=True)]
    tokens = [*ALPHABET.values(), *words, END_TOKEN]
    description["model"]["vocab"] = {token: index for index, token in enumerate(tokens)}
    description["model"]["merges"] = [[word[:-1], word[-1]] for word in words]
    path.write_text(json.dumps(description))


def write_checkpoint(folder: Path, shape: Shape) -> None:
    """A thread writes each shard, since writes to one file wait for each other."""
    tensors = shape.tensors()
    largest_first = sorted(tensors, key=lambda name: -math.prod(tensors[name]))
    count = min(len(os.sched_getaffinity(0)), 16)
    shards = {
        f"model-{i + 1:05}-of-{count:05}.safetensors": largest_first[i::count] for i in range(count)
    }
    index = {"metadata": {}, "weight_map": {n: f for f, names in shards.items() for n in names}}

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(shape.config()))
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    for name, size in tensors.items():
        _block_for(name, size, shape.width)  # once, and not on every thread
    with ThreadPoolExecutor(count) as threads:
        writes = [
            threads.submit(_write_shard, folder / file, {n: tensors[n] for n in names}, shape.width)
            for file, names in shards.items()
        ]
        _write_tokenizer(folder / "tokenizer.json", shape.vocabulary)
        for write in writes:
            write.result()


@contextlib.contextmanager
def random_model(name: str, shape: Shape) -> Iterator[Path]:
    """A temporary checkpoint, which the daemon will serve under `name`."""
    with tempfile.TemporaryDirectory(prefix="tensord-bench-") as parent:
        write_checkpoint(Path(parent, name), shape)
        yield Path(parent, name)
