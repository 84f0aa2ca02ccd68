"""Runs peers that torch.compile builds, each in a process of its own, with turns at the GPU."""

import contextlib
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Turns:
    gpu: Any  # a lock
    all_compiled: Any  # a barrier

    @contextlib.contextmanager
    def compiling(self, threads: int = 1) -> Iterator[None]:
        """It ends when every process has compiled."""
        import torch
        from torch._inductor import config
        from torch._inductor.runtime.benchmarking import benchmarker

        # The compiler times its candidates on the GPU. It chooses well only with the GPU to itself.
        time_candidate = benchmarker.benchmark_gpu

        def time_candidate_alone(*args: Any, **options: Any) -> Any:
            with self.gpu:
                return time_candidate(*args, **options)

        benchmarker.benchmark_gpu = time_candidate_alone
        config.compile_threads = threads
        try:
            yield
            torch.cuda.synchronize()
        finally:
            self.all_compiled.wait()


def in_processes(function: Callable[[Job, Turns], Result], jobs: Sequence[Job]) -> list[Result]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        turns = Turns(manager.Lock(), manager.Barrier(len(jobs)))
        pending = [pool.submit(function, job, turns) for job in jobs]
        return [each.result() for each in pending]
