"""Soaks a daemon in mixed work. It fails on a wrong answer, or if memory or descriptors grow."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.faults import work
from tests.soak.rounds import Round, Soak, flags
from tests.support.daemon import Daemon
from tests.support.load import state
from tests.support.process import is_sanitized, memory

MOST_ROUNDS = 20
SHORTEST_ROUND = 5  # seconds
MIB = 1 << 20

# Of the memory at rest, from the second quarter's peak to the last's.
MOST_GROWTH = 0.05
MOST_GPU_GROWTH = 0.01


def soak_in_rounds(soak: Soak, seconds: float) -> list[Round]:
    count = 4 * max(1, min(MOST_ROUNDS, int(seconds / SHORTEST_ROUND)) // 4)
    rounds = []

    print("round  right answers  descriptors  MiB at rest  MiB on the GPU")
    for number in range(1, count + 1):
        rounds.append(last := soak.run_round(seconds / count))
        on_gpu = f"{last.gpu_memory // MIB:15,}" if last.gpu_memory else ""
        figures = f"{last.counts['right']:14,} {last.descriptors:12} {last.memory / MIB:12.1f}"
        print(f"{number:5} {figures} {on_gpu}", flush=True)
    return rounds


def has_grown(place: str, sizes: list[int], most_growth: float) -> bool:
    quarter = len(sizes) // 4
    early, late = max(sizes[quarter : 2 * quarter]), max(sizes[-quarter:])
    print(f"MiB {place}: {early / MIB:.1f} early, {late / MIB:.1f} late")
    return late > early * (1 + most_growth)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        models = work.make_models(Path(folder))
        with Daemon(*flags(models), "--stall-timeout-ms", 5000, device=options.device) as daemon:
            rounds = soak_in_rounds(Soak(daemon, models, options.seed), options.seconds)
            peak, has_sanitizer = memory(daemon, "VmHWM"), is_sanitized(daemon)
            stats = state(daemon)
            dropped = daemon.log.count("stall_timeout_ms")

    counts = sum((each.counts for each in rounds), Counter(timed_out_connections=dropped))
    counts.update({name: stats[name] for name in ("preemptions", "accepted_drafts")})
    print(", ".join(f"{name}: {count:,}" for name, count in counts.most_common()))
    print(f"MiB at the peak: {peak / MIB:.1f}")

    on_gpu = [each.gpu_memory for each in rounds if each.gpu_memory]
    grew = False
    if has_sanitizer:
        print("Skipped: the check on memory, most of which is the sanitizer's.")
    else:
        grew |= has_grown("at rest", [each.memory for each in rounds], MOST_GROWTH)
    if len(on_gpu) == len(rounds):
        grew |= has_grown("on the GPU", on_gpu, MOST_GPU_GROWTH)
    elif options.device != "cpu":
        print("Skipped: the check on the GPU's memory. nvidia-smi does not list the daemon.")
    if grew:
        sys.exit("The daemon's memory grew.")


if __name__ == "__main__":
    main()
