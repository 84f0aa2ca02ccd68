"""Keeps, of the facts about each interface, those whose names the user docs show.

A name is shown if it is a word of some code on a page, or in an example. The docs name `--help` and
tensord.h as references, so all that those list is shown.
"""

import re
from collections.abc import Iterable
from typing import Any

from tests.compat.facts import NEAR, Facts
from tests.support.daemon import ROOT

_FOR_DEVELOPERS = {"architecture", "development", "performance", "reliability"}
_FOR_PYTHON = {"python", "arrays", "clients", "scoring", "ops", "images"}
_BLOCK = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
_ALL_LEVELS = -1


def _code_in(page: str) -> tuple[str, str]:
    """The programs of a page of Markdown, and the code within its sentences."""
    return " ".join(_BLOCK.findall(page)), " ".join(re.findall(r"`[^`]+`", _BLOCK.sub("", page)))


def names_in(page: str) -> set[str]:
    """A flag also shows its config key."""
    code = " ".join(_code_in(page))
    keys = (flag.replace("-", "_") for flag in re.findall(r"--([\w-]+)", code))
    return {*re.findall(r"\w+", code), *keys}


def members_in(page: str) -> set[str]:
    """Of Python's classes. The name of a parameter or a variable is none."""
    programs, spans = _code_in(page)
    return {*re.findall(r"\.(\w+)", programs), *re.findall(r"\w+", re.sub(r"\(.*?\)", "", spans))}


def _text(pages: Iterable[str], examples: str) -> str:
    paths = [ROOT / "README.md", *(ROOT / "docs" / f"{page}.md" for page in pages)]
    programs = [f"```\n{path.read_text('utf-8')}```" for path in ROOT.glob(f"examples/{examples}")]
    return "\n".join([*(path.read_text("utf-8") for path in paths), *programs])


def only(facts: Any, names: set[str], levels: int) -> Any:
    """Without the keys that are not in `names`, in so many levels of maps. A key with a space in
    it is a kind of fact, and one such as `__add__` is an operator: both stay."""
    if isinstance(facts, list):
        return [only(item, names, levels) for item in facts]
    if not isinstance(facts, dict) or levels == 0:
        return facts
    return {
        key: only(item, names, levels - 1)
        for key, item in facts.items()
        if key in names or " " in key or key.endswith("__")
    }


def _replies(exchanges: Facts, names: set[str]) -> Facts:
    names = names | {"result", "chunks", "bin"}
    return {
        key: facts | ({NEAR: only(facts[NEAR], names, _ALL_LEVELS)} if NEAR in facts else {})
        for key, facts in exchanges.items()
    }


def documented(facts: Facts) -> Facts:
    """Takes and returns the facts of every interface."""
    pages = {path.stem for path in (ROOT / "docs").glob("*.md")} - _FOR_DEVELOPERS
    names = names_in(_text(pages, "*.*"))
    metrics = {f"tensord_{name}" for name in names}
    described = facts["describe"].items()
    return facts | {
        "describe": {kind: only(items, names | {"outputs"}, 2) for kind, items in described},
        "calls": {
            name: only(each, names, _ALL_LEVELS) if name == "info" else _replies(each, names)
            for name, each in facts["calls"].items()
        },
        # The fields of its replies are those of the interface that a route is said to follow.
        "routes": facts["routes"] | {"metrics": only(facts["routes"]["metrics"], metrics, 1)},
        "python": only(facts["python"], members_in(_text(_FOR_PYTHON, "*.py")), 2),
    }
