"""Measures tensord and its PyTorch peers in one run. docs/performance.md gives the method."""

import argparse
import contextlib
import json
import os
import sys
from pathlib import Path

from tests.bench import suites
from tests.bench.random_model import random_model
from tests.bench.report import Report
from tests.bench.settings import DEVICE, WITH_PEERS
from tests.bench.shapes import gpt2
from tests.support.daemon import BUILD
from tests.support.published import find_model


def reason_to_skip(name: str) -> str | None:
    if name in suites.NEED_PEERS and not WITH_PEERS:
        return "it cannot run without its peer"
    if name in suites.NEED_GPU and DEVICE != "cpu" and not suites.has_gpu():
        return "tensord finds no GPU"
    return None


def checkpoint() -> contextlib.AbstractContextManager[Path]:
    if os.environ.get("MODEL") == "random":
        return random_model("gpt2", gpt2(768, 12))
    return contextlib.nullcontext(find_model(os.environ.get("MODEL")))


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(suites.ALL))
    names = [name for word in parser.parse_args().suites for name in word.split(",")]
    if unknown := set(names) - set(suites.ALL):
        parser.error(f"no suite is named {unknown.pop()}; there are {', '.join(suites.ALL)}")

    report = Report()
    path = BUILD / "bench.json"
    folder = None
    with contextlib.ExitStack() as stack:
        for name in names or suites.ALL:
            if reason := reason_to_skip(name):
                print(f"Skipped {name}: {reason}.", file=sys.stderr)
                continue
            report.begin(name)
            if name in suites.SELF_CONTAINED:
                suites.SELF_CONTAINED[name](report)
            else:
                folder = folder or stack.enter_context(checkpoint())
                suites.WITH_CHECKPOINT[name](folder, report)
            path.write_text(json.dumps(report.suites, indent=2) + "\n")
    if report.suites:
        print(f"\nWrote {path}")


if __name__ == "__main__":
    main()
