"""Adds what the user docs show of this build to the frozen facts. `make freeze` runs it."""

import sys

from tests.compat.facts import breaks, extended, to_text
from tests.compat.interfaces import FROZEN, frozen_facts, present_facts


def main() -> int:
    frozen, present = frozen_facts(), present_facts()
    if broken := list(breaks(frozen, present)):
        print(*broken, sep="\n", file=sys.stderr)
        print("Nothing was frozen: this build breaks the promises above.", file=sys.stderr)
        return 1
    for name, facts in extended(frozen, present).items():
        (FROZEN / f"{name}.json").write_text(to_text(facts) + "\n", "utf-8")
    print(f"Froze {', '.join(present)} in {FROZEN}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
