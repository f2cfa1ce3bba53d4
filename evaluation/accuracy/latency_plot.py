"""The plot of `eval`: the headline score against latency."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from phasebake.common.figures import save_figure

from .report import FLICKER, LOWER_IS_BETTER, AccuracyReport, MethodScores, axis_title

_CONTROL_MARKERS = {
    "random-shifts": "s",
    "integer-shifts": "D",
    "enlarged": "^",
    "other-average": "v",
    "uniform": "P",
    "refined": "*",
}


def plot_accuracy(report: AccuracyReport, path: Path) -> None:
    """A panel for each backend, since their latencies can be orders of magnitude apart."""
    backends = list(dict.fromkeys(row.backend for row in report.rows))
    figure = Figure(figsize=(6.4 * len(backends), 4.6), layout="constrained")
    for panel, backend in zip(figure.subplots(1, len(backends), squeeze=False)[0], backends, strict=True):
        _draw(panel, [row for row in report.rows if row.backend == backend], report.headline)
    bars = "95% interval." if report.headline == FLICKER else "95% interval of the change against K=1."
    figure.supxlabel(f"{report.count} {report.unit}. Bars: {bars}", fontsize="small")
    save_figure(figure, path)


def _draw(panel: Axes, rows: list[MethodScores], score: str) -> None:
    timed = all(row.latency_ms is not None for row in rows)
    curves: dict[object, list[tuple[float, float]]] = {}
    for row in rows:
        x, y = row.latency_ms if timed else row.k, row.scores[score]
        if x is None or y is None:
            continue
        change, bars = row.change.get(score), None
        if score == FLICKER:
            bars = row.flicker_interval and [[abs(end - y)] for end in row.flicker_interval]
        elif change and change.low is not None and change.high is not None:
            bars = [[max(0, change.value - change.low)], [max(0, change.high - change.value)]]
        if row.method == "phases":
            curves.setdefault((row.bundle, row.size), []).append((x, y))
            panel.errorbar(x, y, bars, fmt="o", color="black", capsize=3)
            off_the_line = (6, 6 if score in LOWER_IS_BETTER else -12)
            panel.annotate(
                row.name, (x, y), xytext=off_the_line, textcoords="offset points", parse_math=False
            )
        else:
            panel.errorbar(x, y, bars, fmt=_CONTROL_MARKERS[row.method], capsize=3, label=row.name)
    for curve in curves.values():
        panel.plot([x for x, _ in curve], [y for _, y in curve], color="black", linewidth=1)
    panel.set(
        title=f"{rows[0].backend}, {' and '.join(dict.fromkeys(row.precision for row in rows))}",
        xlabel="latency (ms)" if timed else "forward passes",
        ylabel=axis_title(score),
    )
    panel.margins(x=0.12, y=0.1)
    panel.set_xlim(left=0)
    if score == FLICKER:
        panel.set_ylim(bottom=0)
    panel.grid(alpha=0.3)
    if any(row.method != "phases" for row in rows):
        for text in panel.legend().get_texts():  # a bundle's name is not a formula
            text.set_parse_math(False)
