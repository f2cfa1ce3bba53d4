"""A benchmark as a plot: lines over K, or bars for a single K and for whole frames."""

import itertools
import re
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from phasebake.common.figures import save_figure

from .results import Figures, Results
from .table import names, short, work_lines

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WIDTH_INCHES, LINE_INCHES = 10, 0.3
TITLE_CHARACTERS = 115
_LONG_NAME = re.compile(r"^(.{15}).{4,}(.{15})$")


def write_plot(results: Results, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    machine = ", ".join(str(results.hardware[part]) for part in ("gpu", "cpu") if results.hardware[part])
    title = [
        part for line in (*work_lines(results), machine) for part in textwrap.wrap(line, TITLE_CHARACTERS)
    ]
    with rc_context({"text.parse_math": False}):  # names are the user's text
        figure = Figure(layout="constrained")
        draw = _bars if results.frame or len({row.k for row in results.rows}) == 1 else _lines
        lines = draw(results, figure.subplots())
        figure.set_size_inches(WIDTH_INCHES, LINE_INCHES * (lines + len(title) + 3))
        figure.suptitle("\n".join(title), x=0.01, horizontalalignment="left", fontsize="medium")
        save_figure(figure, path)


def _label(results: Results, row: Figures, *more: str) -> str:
    cells = (_LONG_NAME.sub(r"\1...\2", cell) for cell in names(results, row).values())
    return ", ".join([*cells, *[row.device] * bool(results.hardware["gpu"]), *more])


def _bars(results: Results, axes: "Axes") -> int:
    """Returns its height, in lines."""
    rows, places = results.rows, range(len(results.rows))
    parts = {"median": [row.median_ms for row in rows]}
    if results.frame:
        parts = {name: [getattr(row, f"{name}_ms") for row in rows] for name in ("in", "model", "out")}
    ends = np.zeros(len(rows))
    for name, times in parts.items():
        colour = {"in": "C1", "out": "C2"}.get(name, "C0")
        axes.barh(places, times, left=ends, label=name, color=colour)
        ends = ends + times
    for place, row in enumerate(rows):
        split = " + ".join(str(short(times[place])) for times in parts.values())
        text = f" {short(row.median_ms)}" + f" ({split})" * bool(results.frame)
        axes.text(ends[place], place, text + " WRONG RESULTS" * (not row.passed), va="center", size="small")
    axes.set_yticks(places, [_label(results, row, f"K={row.k}") for row in rows])
    axes.set(xlim=(0, 1.5 * ends.max()), ylim=(len(rows) - 0.4, -0.6), xlabel="ms (median)")
    axes.spines[["top", "right"]].set_visible(False)
    if results.frame:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=len(parts), frameon=False)
    return len(rows) + bool(results.frame)


def _lines(results: Results, axes: "Axes") -> int:
    from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

    series: dict[tuple[str, ...], list[Figures]] = {}
    for row in results.rows:
        series.setdefault(tuple(names(results, row).values()), []).append(row)
    styles = itertools.cycle(itertools.product("os^Dv", range(10)))
    for rows, (marker, colour) in zip(series.values(), styles, strict=False):
        ks, above = [row.k for row in rows], [[0] * len(rows), [row.p95_ms - row.median_ms for row in rows]]
        verdict = ["WRONG RESULTS"] * (not all(row.passed for row in rows))
        label = " " + _label(results, rows[0], *verdict)  # a legend leaves out what begins with an underscore
        axes.errorbar(ks, [row.median_ms for row in rows], above, marker=marker, c=f"C{colour}", label=label)
    ks = sorted({row.k for row in results.rows})
    axes.set(xscale="log", yscale="log", xlabel="K", ylabel="ms (median, bar to p95)")
    axes.set_xticks(ks, [str(k) for k in ks])
    axes.set_xticks([], minor=True)
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 5, 7)), major_formatter=FormatStrFormatter("%g"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3, which="both")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    return max(12, len(series))
