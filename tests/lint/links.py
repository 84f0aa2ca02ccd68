"""Checks that each link of the manual leads to a file, and to a heading that the file has.

Usage: python tests/lint/links.py
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]
CODE_BLOCK = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"`[^`\n]*`")
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)
LINK = re.compile(r'\]\(([^)\s]+)\)|<img src="([^"]+)"')


def prose_of(page: Path) -> str:
    """The page without its blocks of code. Each line keeps its number."""
    return CODE_BLOCK.sub(lambda block: "\n" * block[0].count("\n"), page.read_text("utf-8"))


def anchors_of(page: Path) -> Iterator[str]:
    """As GitHub makes them. A heading that repeats gets a number."""
    seen: Counter[str] = Counter()
    for heading in HEADING.findall(prose_of(page)):
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def fault(page: Path, link: str) -> str | None:
    """Why a link on that page leads nowhere, or None if it is sound."""
    if "://" in link:
        return None
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not target.exists():
        return "there is no such file"
    if anchor and target.suffix == ".md" and anchor not in anchors_of(target):
        return f"{target.name} has no such heading"
    return None


def broken_links(root: Path) -> Iterator[str]:
    for page in sorted([*root.glob("*.md"), *root.glob("docs/*.md")]):
        for number, line in enumerate(prose_of(page).splitlines(), 1):
            for match in LINK.finditer(CODE_SPAN.sub("", line)):
                link = match[1] or match[2]
                if why := fault(page, link):
                    yield f"{page.relative_to(root)}:{number}: {link}: {why}"


if __name__ == "__main__":
    sys.exit("\n".join(broken_links(ROOT)) or None)
