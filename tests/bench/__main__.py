"""Measures tensord and its PyTorch peers in one run. docs/performance.md gives the method."""

import argparse
import json
import os
import sys

from tests.bench import chart, suites
from tests.bench.report import Report
from tests.support.daemon import BUILD
from tests.support.published import find_model


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(suites.ALL))
    names = [name for word in parser.parse_args().suites for name in word.split(",")]
    if unknown := set(names) - set(suites.ALL):
        parser.error(f"no suite is named {unknown.pop()}; there are {', '.join(suites.ALL)}")

    model = find_model(os.environ.get("MODEL"))
    has_gpu = suites.has_gpu()
    report = Report()
    path = BUILD / "bench.json"
    for name in names or suites.ALL:
        if name in suites.ON_GPU and not has_gpu:
            print(f"Skipped {name}: tensord finds no GPU.", file=sys.stderr)
            continue
        report.begin(name)
        suites.ALL[name](model, report)
        path.write_text(json.dumps(report.suites, indent=2) + "\n")
    print(f"\nWrote {path}")
    if "decode" in report.suites:
        chart.draw(BUILD / "decode.svg", report.suites["decode"])
        print(f"Wrote {BUILD / 'decode.svg'}")


if __name__ == "__main__":
    main()
