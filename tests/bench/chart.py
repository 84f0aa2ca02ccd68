"""Draws the `decode` suite's rows. The README's chart is a copy of the result."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

BARS = {
    "eager_peer_us": ("PyTorch, CUDA graph", "#c9ccd1"),
    "peer_us": ("torch.compile, CUDA graph", "#8a9099"),
    "step_us": ("tensord, at a client", "#1f6fd0"),
    "floor_us": ("Floor: weights and cache read once", "#a9d3a0"),
}


def draw(path: Path, suite: dict[str, Any]) -> None:
    rows = suite["rows"]
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    for index, (key, (label, colour)) in enumerate(BARS.items()):
        places = [group + (index - 1.5) / 5 for group in range(len(rows))]
        bars = axes.bar(places, [row[key] for row in rows], 0.19, label=label, color=colour)
        axes.bar_label(bars, fmt="{:,.0f}", fontsize=8)
    axes.set_xticks(range(len(rows)), [str(row["batch"]) for row in rows])
    axes.set(xlabel="Streams", ylabel="µs a step", title=f"Decoding on an {suite['device']}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tensord"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
