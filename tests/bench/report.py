"""Prints figures as they are taken, and keeps them for the JSON file."""

from typing import Any

from tests.support.daemon import Daemon


class Report:
    def __init__(self) -> None:
        self.suites: dict[str, dict[str, Any]] = {}
        self._current: dict[str, Any] = {}
        self.device = ""  # the description of the last daemon's

    def begin(self, name: str) -> None:
        self._current = self.suites[name] = {"rows": []}
        print(f"\n== {name}", flush=True)

    def note(self, **facts: object) -> None:
        self._current.update(facts)
        for name, value in facts.items():
            print(f"{name}: {value}", flush=True)

    def describe(self, daemon: Daemon) -> dict[str, Any]:
        """Notes what the daemon runs on, and returns what it says of its first model."""
        with daemon.client() as client:
            info = client.info()
        self.device = info.devices[0]["description"]
        self.note(device=self.device, dtype=info.models[0]["dtype"])
        return info.models[0]

    def row(self, **figures: object) -> None:
        """A row's names are printed as headings, unless the row before had the same."""
        rows = self._current["rows"]
        if not rows or rows[-1].keys() != figures.keys():
            print("  ".join(f"{name:>9}" for name in figures))
        rows.append(figures)
        cells = (f"{_text(value):>{max(len(name), 9)}}" for name, value in figures.items())
        print("  ".join(cells), flush=True)


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"
    return "-" if value is None else str(value)
