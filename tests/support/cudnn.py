"""Puts tests/e2e/cudnn_shim.c, or a library that cannot be loaded, between a daemon and cuDNN."""

from __future__ import annotations

import ctypes
import mmap
import os
from pathlib import Path

from tests.support.c_programs import output_of
from tests.support.daemon import ROOT


def first_on_the_path(folder: Path) -> dict[str, str]:
    """The variables of a daemon that looks for its libraries there first."""
    folders = [str(folder), os.environ.get("LD_LIBRARY_PATH")]
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


class Shim(ctypes.Structure):
    """`calls` and `executions` count from the start. The last two are of those alive."""

    _fields_ = [
        (name, ctypes.c_int64)
        for name in ("calls", "fail_at", "stall_at", "executions", "handles", "descriptors")
    ]
    env: dict[str, str]

    @classmethod
    def install(cls, folder: Path) -> Shim:
        source, path = ROOT / "tests/e2e/cudnn_shim.c", folder / "counts"
        output_of("cc", "-shared", "-fPIC", source, "-o", folder / "libcudnn.so.9", "-ldl")
        path.write_bytes(bytes(ctypes.sizeof(cls)))
        with path.open("r+b") as file:
            shim = cls.from_buffer(mmap.mmap(file.fileno(), 0))
        shim.env = first_on_the_path(folder) | {"CUDNN_SHIM_FILE": str(path)}
        return shim
