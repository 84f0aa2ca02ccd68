"""Every op on random shapes, beside eager PyTorch. docs/development.md gives the method."""

import os
import random
import statistics
import sys
from dataclasses import dataclass

from tests.bench.report import Report
from tests.bench.settings import DEVICE, listed
from tests.support.daemon import Daemon

WORST = 10


@dataclass(frozen=True)
class Result:
    name: str  # op/recipe/draw
    call: str
    seconds: float
    peer_seconds: float

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.seconds


def chosen_cases(recipes: list[str]) -> list[str]:
    """OPS lists ops, recipes or single cases. A recipe is drawn DRAWS times."""
    draws = range(int(os.environ.get("DRAWS") or 3))
    names = []
    for wanted in listed("OPS") or recipes:
        if wanted.rpartition("/")[0] in recipes:
            names.append(wanted)
        elif found := [each for each in recipes if wanted in (each, each.partition("/")[0])]:
            names += [f"{recipe}/{draw}" for recipe in found for draw in draws]
        else:
            sys.exit(f"OPS names {wanted}, which is neither an op nor a recipe of the sweep.")
    return names


def add_row(report: Report, result: Result) -> None:
    report.row(
        us=result.seconds * 1e6,
        eager_us=result.peer_seconds * 1e6,
        speedup=result.speedup,
        case=f"{result.name:<30} {result.call}",
    )


def summarize(report: Report, results: list[Result]) -> None:
    print("\nThe worst:")
    for each in sorted(results, key=lambda each: each.speedup)[:WORST]:
        print(f"{each.speedup:9.2f}  {each.name:<30} {each.call}")
    speedups = [each.speedup for each in results]
    report.note(
        cases=len(results),
        below_nine_tenths=sum(speedup < 0.9 for speedup in speedups),
        geometric_mean=round(statistics.geometric_mean(speedups), 2),
    )


def sweep(report: Report) -> None:
    from tests.bench.sweep import elements, images, matrices  # noqa: F401, for their recipes
    from tests.bench.sweep.draw import RECIPES, draw_case
    from tests.bench.sweep.sides import Disagreement, Sides

    seed = int(os.environ.get("SEED") or random.randrange(1_000_000))
    threads = int(os.environ.get("THREADS") or 1)
    names = chosen_cases(list(RECIPES))
    flags = ("--threads", threads, "--poll-us", 0) if DEVICE == "cpu" else ()
    results, wrong = [], []

    with Daemon(*flags, device=DEVICE) as daemon, Sides(daemon, threads) as sides:
        if missing := set(sides.outputs) - {name.partition("/")[0] for name in RECIPES}:
            sys.exit(f"tests/bench/sweep has no recipe for {', '.join(sorted(missing))}.")
        report.note(device=sides.description, seed=seed)
        for name in names:
            op, case = name.partition("/")[0], draw_case(name, seed)
            try:
                results.append(Result(name, str(case), *sides.compare(op, case)))
                add_row(report, results[-1])
            except (Disagreement, RuntimeError) as error:  # the second is PyTorch's
                wrong.append(f"{name} {case}: {error}")
    if results:
        summarize(report, results)
    setting = f"DEVICE={DEVICE}" + (f" THREADS={threads}" if DEVICE == "cpu" else "")
    print(f"To run one again: make bench SUITE=sweep {setting} SEED={seed} OPS=<its name>")
    if wrong:
        sys.exit("\n".join(["These failed or differ from PyTorch, and were not timed:", *wrong]))
