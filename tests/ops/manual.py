"""Writes the reference in docs/ops.md from the table of ops: python -m tests.ops.manual"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tests.ops.harness import ROOT, Runner

PAGE = ROOT / "docs" / "ops.md"
BEGIN = "<!-- Generated from kernels/ops/ops.def by tests/ops/manual.py -->\n"
END = "<!-- End of what is generated -->\n"

# In ops.def, a comment straight before a row is a heading.
ROW = re.compile(r"^(?:// (.+)\n)?TD_OP\((\w+),", re.MULTILINE)


def input_text(entry: Mapping[str, Any]) -> str:
    return f"`{entry['name']}{'?' * entry['optional']}{'...' * entry['repeats']}`"


def attribute_text(entry: Mapping[str, Any]) -> str:
    default = f"={entry['default']}" if entry["default"] else "" if entry["required"] else "?"
    return f"`{entry['name']}{default}` ({entry['type']}{' or input' * entry['may_be_input']})"


def lines(ops: Mapping[str, Any]) -> Iterator[str]:
    for heading, name in ROW.findall((ROOT / "kernels" / "ops" / "ops.def").read_text("utf-8")):
        if heading:
            yield from ("", f"### {heading}", "")
            yield "| Op | Inputs | Attributes | Outputs | What it gives |"
            yield "|---|---|---|---|---|"
        op = ops[name]
        cells = [
            f"`{name}`",
            ", ".join(map(input_text, op["inputs"])),
            ", ".join(map(attribute_text, op["attributes"])),
            ", ".join(f"`{output}`" for output in op["outputs"]),
            op["summary"],
        ]
        yield f"| {' | '.join(cells)} |"


def updated(page: str, ops: Mapping[str, Any]) -> str:
    before, rest = page.split(BEGIN)
    return before + BEGIN + "\n".join(lines(ops)) + "\n\n" + END + rest.split(END)[1]


def main() -> None:
    runner = Runner("cpu")
    runner.close()
    PAGE.write_text(updated(PAGE.read_text("utf-8"), runner.ops), "utf-8")


if __name__ == "__main__":
    main()
