"""What a daemon has of a GPU's memory, and another program that takes all the rest."""

import contextlib
import ctypes
import subprocess
from collections.abc import Iterator

from tests.support.daemon import Daemon

LARGEST_BLOCK = 1 << 36
SMALLEST_BLOCK = 1 << 12


def gpu_memory(daemon: Daemon) -> int | None:
    """The bytes that the driver charges to this process. In some containers it does not say."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    rows = [line.split(", ") for line in subprocess.check_output(query, text=True).splitlines()]
    own = [mib for pid, mib in rows if pid == str(daemon.process.pid) and mib.isdigit()]
    return sum(map(int, own)) << 20 if own else None


@contextlib.contextmanager
def full_gpu() -> Iterator[None]:
    """Within this, the first GPU has no memory left, for anyone."""
    driver = ctypes.CDLL("libcuda.so.1")
    context, block = ctypes.c_void_p(), ctypes.c_uint64()
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    try:
        assert driver.cuCtxSetCurrent(context) == 0
        size = LARGEST_BLOCK
        while size >= SMALLEST_BLOCK:
            if driver.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(size)) != 0:
                size //= 2
        yield
    finally:
        driver.cuDevicePrimaryCtxRelease_v2(0)  # the blocks go with the context
