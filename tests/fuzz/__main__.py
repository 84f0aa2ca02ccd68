"""Runs libFuzzer on each target in turn, and prints a table. `make fuzz` builds them first.

A target's corpus stays in BUILD/corpus, so that the next run goes on from there. An input that
fails is written to BUILD/findings.
"""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.fuzz.targets import TARGETS, write_dictionary, write_models, write_seeds
from tests.support.daemon import environment

PROGRESS = re.compile(r"^#(\d+)\s+DONE\s+cov: (\d+)", re.MULTILINE)

# In seconds. Far above any input's time, so that a busy machine does not look like a hang.
PATIENCE = 60


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(name: str, build: Path, seconds: int, scratch: Path) -> bool:
    corpus, findings, logs = build / "corpus" / name, build / "findings", build / "logs"
    for folder in (corpus, findings, logs):
        folder.mkdir(parents=True, exist_ok=True)
    program = build / "fuzzers" / name
    dictionary = write_dictionary(name, scratch / "dictionary")
    command = [
        str(program),
        f"-max_total_time={seconds}",
        f"-max_len={TARGETS[name].max_size}",
        f"-timeout={PATIENCE}",
        "-malloc_limit_mb=256",
        f"-dict={dictionary}",
        f"-artifact_prefix={findings}/{name}-",
        str(corpus),
        str(write_seeds(name, scratch / "seeds")),
    ]
    models = write_models(build / "models")
    variables = {"UBSAN_OPTIONS": "print_stacktrace=1", **environment()}
    variables |= {"TMPDIR": str(scratch), "FUZZ_DICTIONARY": str(dictionary)}
    variables |= {"FUZZ_MODELS": str(models), "OPENBLAS_NUM_THREADS": "1"}

    log = logs / f"{name}.log"
    start, cpu_start = time.monotonic(), cpu_seconds()
    with log.open("wb") as out:
        status = subprocess.call(command, stdout=out, stderr=out, env=variables)
    wall, cpu = time.monotonic() - start, cpu_seconds() - cpu_start

    output = log.read_text(errors="replace")
    done = PROGRESS.search(output)
    if status != 0 or not done:
        print(*output.splitlines()[-50:], sep="\n", file=sys.stderr)
        print(f"{name} failed; {log} has the rest.", file=sys.stderr)
        print(f"To repeat it: FUZZ_MODELS={models} {program} INPUT", file=sys.stderr)
        return False
    print(
        f"| `{name}` | {wall:.0f} | {cpu:.0f} | {int(done[1]):,} | {int(done[2]):,} |", flush=True
    )
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("seconds", type=int)
    parser.add_argument("names", nargs="+", choices=list(TARGETS))
    arguments = parser.parse_args()
    if arguments.seconds < 1:
        parser.error("the seconds must be 1 or more")

    # Some targets write each input to files, which is several times faster in memory.
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    print("| Target | Seconds | CPU seconds | Inputs | Edges |\n|---|---|---|---|---|", flush=True)
    clean = True
    for name in arguments.names:
        with tempfile.TemporaryDirectory(dir=memory) as scratch:
            clean &= fuzz(name, arguments.build, arguments.seconds, Path(scratch))
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
