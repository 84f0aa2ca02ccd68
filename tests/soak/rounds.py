"""Runs all the clients at once for a while, and then measures the daemon at rest."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.faults import work
from tests.soak.clients import Clients
from tests.soak.misfits import Misfits
from tests.support.daemon import wait_until
from tests.support.gpu import gpu_memory
from tests.support.load import state, wait_for_idle, wait_for_state
from tests.support.process import descriptors, memory
from tests.support.tensor_wire import wait_for_no_tensors


def flags(models):
    more = ["--threads", 2, "--listen", "tcp:127.0.0.1:0"]
    return [*work.flags(models), *work.encoder_flags(models), *more]


@dataclass
class Round:
    counts: Counter
    memory: int  # resident, in bytes
    gpu_memory: int | None  # the daemon's own, if it has any and the driver says
    descriptors: int


class Soak:
    def __init__(self, daemon, models, seed):
        self._daemon = daemon
        self._rng = random.Random(seed)
        self._descriptors = descriptors(daemon)
        self._clients = Clients(daemon, models, self._rng)
        self._is_on_gpu = state(daemon)["name"].startswith("cuda")

    def run_round(self, seconds):
        end = time.monotonic() + seconds
        has_failed = threading.Event()

        def repeat(visit, seed):
            rng = random.Random(seed)
            try:
                counts = visit(rng)
                while time.monotonic() < end and not has_failed.is_set():
                    counts += visit(rng)
                return counts
            except BaseException:
                has_failed.set()
                raise

        clients = self._clients
        with Misfits(self._daemon) as misfits:
            visits = [clients.pipeline, clients.pipeline, clients.follow_a_script]
            visits += [clients.complete, clients.load_and_unload, clients.reload, misfits.visit]
            seeds = [self._rng.random() for _ in visits]
            with ThreadPoolExecutor(len(visits)) as pool:
                counts = sum(pool.map(repeat, visits, seeds), Counter())
        return self._at_rest(counts)

    def _at_rest(self, counts):
        daemon = self._daemon
        wait_for_state(daemon, connections=1)
        wait_for_idle(daemon)
        # A load gives the heap's free pages back, of which there are megabytes by chance.
        self._clients.load_and_unload(self._rng)
        wait_for_state(daemon, connections=1)
        wait_for_no_tensors(daemon)
        wait_for_state(daemon, tensor_memory_reserved=0)
        wait_until(lambda: descriptors(daemon) == self._descriptors, "descriptors to be closed")
        on_gpu = gpu_memory(daemon) if self._is_on_gpu else None
        return Round(counts, memory(daemon, "VmRSS"), on_gpu, self._descriptors)
