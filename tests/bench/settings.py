"""The variables of `make bench`. docs/development.md describes them."""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from tests.support.daemon import Daemon

T = TypeVar("T")

DEVICE = os.environ.get("DEVICE") or "cuda:0"
QUANTIZE = os.environ.get("QUANTIZE") or "none"
WITH_PEERS = os.environ.get("PEERS") != "0"

# The replies that are timed often repeat themselves, and drafts would flatter their steps.
PLAIN_STEPS = ("--speculate", "off")

# Measured, in TB/s.
BANDWIDTHS = {"H200": 4.44, "H100": 3.14}


def listed(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()


def chosen(shapes: Mapping[str, T]) -> dict[str, T]:
    """Those of a suite's shapes that SHAPES names. By default, all but the one for trying it."""
    names = listed("SHAPES") or [name for name in shapes if name != "tiny"]
    if not set(names) & set(shapes):
        print(f"Skipped: SHAPES names none of {', '.join(shapes)}.", file=sys.stderr)
    return {name: shapes[name] for name in names if name in shapes}


def serve(folder: Path, *args: object, speculates: bool = False, **options: Any) -> Daemon:
    extra = shlex.split(os.environ.get("DAEMON_ARGS", ""))
    args += () if speculates else PLAIN_STEPS
    return Daemon("--model", folder, *args, *extra, device=DEVICE, **options)


def bandwidth_of(device: str) -> float | None:
    """Bytes a second that the device of this description reads, if that is known."""
    if given := os.environ.get("BANDWIDTH"):
        return float(given) * 1e12
    return next((rate * 1e12 for card, rate in BANDWIDTHS.items() if card in device), None)
