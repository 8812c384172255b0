"""A chart of speed against memory, with one panel a scenario."""

from __future__ import annotations

import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from inferpool.bench._suite.errors import BenchError
from inferpool.bench._suite.results import Results
from inferpool.bench._suite.summary import Summary, summarize_measured

_SUFFIXES = (".png", ".svg", ".pdf")
_MIB = 1 << 20
_MOST_COLUMNS = 3

# A family shares a colour that survives colour blindness; its members differ in shape.
_COLOURS = {
    "default": "#000000",
    "pool": "#d55e00",
    "arena": "#8c8c8c",
    "torch": "#e69f00",
    "tcmalloc": "#009e73",
    "mimalloc": "#cc79a7",
    "jemalloc": "#0072b2",
}
_OTHER_COLOUR = "#56b4e9"
_MARKERS = "os^DvP"


def check_can_draw(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise BenchError(f"cannot draw {path}: its name must end in {', '.join(_SUFFIXES)}")
    if find_spec("matplotlib") is None:
        raise BenchError("a chart needs `pip install matplotlib` (the `chart` extra)")


def _styles(names: list[str]) -> dict[str, dict[str, Any]]:
    styles: dict[str, dict[str, Any]] = {}
    for name in names:
        colour = _COLOURS.get(name.partition("-")[0].removeprefix("infer"), _OTHER_COLOUR)
        relatives = sum(style["color"] == colour for style in styles.values())
        styles[name] = {
            "color": colour,
            "marker": _MARKERS[relatives % len(_MARKERS)],
            "markersize": 9 if name == "pool" else 6,
            "linestyle": "none",
            "zorder": 4 if name == "pool" else 3,
        }
    return styles


def _plot(axes: Any, summary: Summary, style: dict[str, Any]) -> None:
    speed, peak = summary.ratios["speed"], summary.figures["peak_bytes"].median / _MIB
    faint = {"color": style["color"], "alpha": 0.45, "linewidth": 1}
    axes.plot([peak, peak], [speed.low, speed.high], **faint)
    if "idle_bytes" in summary.figures:
        idle = summary.figures["idle_bytes"].median / _MIB
        axes.plot([idle, peak], [speed.median] * 2, linestyle=":", **faint)
        # Larger, so that it shows as a ring where nothing was given back.
        hollow = {"markerfacecolor": "white", "markersize": style["markersize"] + 4, "zorder": 2}
        axes.plot(idle, speed.median, **style | hollow)
    axes.plot(peak, speed.median, **style)


def _frame(axes: Any, title: str, baseline: str) -> None:
    axes.set_title(title, loc="left", fontweight="bold", parse_math=False)
    axes.set_xlabel("resident memory, MiB (less is better)")
    axes.set_ylabel(f"speed against {baseline}")
    axes.set_xlim(0, axes.get_xlim()[1] * 1.04)
    low, high = axes.get_ylim()
    axes.set_ylim(min(0.96 * low, 0.8), max(1.04 * high, 1.2))  # or noise would fill the panel
    axes.grid(color="#e8e8e8")
    axes.spines[["top", "right"]].set_visible(False)


def draw(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure  # type: ignore[import-not-found, unused-ignore]
    from matplotlib.lines import Line2D  # type: ignore[import-not-found, unused-ignore]

    panels = {
        comparison.name: drawable
        for comparison in results.scenarios
        if (drawable := {n: s for n, s in summarize_measured(comparison).items() if s.ratios})
    }
    if not panels:
        raise BenchError("no chart: nothing was measured against the default")
    baselines = {comparison.name: comparison.baseline for comparison in results.scenarios}
    styles = _styles(list(dict.fromkeys(name for panel in panels.values() for name in panel)))
    rows = math.ceil(len(panels) / _MOST_COLUMNS)
    columns = math.ceil(len(panels) / rows)
    figure = Figure(figsize=(4.2 * columns + 2.2, 3.5 * rows + 0.4), layout="constrained")
    for at, (title, panel) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, at)
        for name, summary in panel.items():
            _plot(axes, summary, styles[name])
        _frame(axes, title, baselines[title])

    grey: dict[str, Any] = {"color": "#555555", "linestyle": "none"}
    handles = [Line2D([], [], label=name, **style) for name, style in styles.items()]
    handles += [
        Line2D([], [], label=" ", linestyle="none"),
        Line2D([], [], label="filled: peak", marker="o", **grey),
        Line2D([], [], label="hollow: idle", markerfacecolor="white", marker="o", **grey),
        Line2D([], [], label="range of rounds", markersize=12, marker="|", **grey),
    ]
    figure.legend(handles=handles, loc="outside right center", frameon=False)
    try:
        figure.savefig(path, dpi=130)
    except OSError as error:
        raise BenchError(f"cannot write {path}: {error.strerror}") from error
