"""Writes the files beside a tokenizer: its config, its special tokens and its added tokens."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tests.support.bpe import write_json


def write_settings(folder: Path, files: Mapping[str, Any]) -> Path:
    """`files` has the content of each JSON file, by its name without the extension."""
    for name, content in files.items():
        write_json(folder / f"{name}.json", content)
    return folder


def template(*items: str | int) -> dict[str, Any]:
    """A post-processor that gives `items`: the text for "A", and otherwise a token with that id."""
    single = [
        {"Sequence" if item == "A" else "SpecialToken": {"id": str(item), "type_id": 0}}
        for item in items
    ]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {
            str(item): {"id": str(item), "ids": [item], "tokens": [str(item)]}
            for item in items
            if item != "A"
        },
    }
