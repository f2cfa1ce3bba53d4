"""The plot of `tune`: each candidate's held-out score against its latency."""

from pathlib import Path

from matplotlib.figure import Figure

from phasebake.common.figures import save_figure
from phasebake.evaluation.accuracy.report import axis_title

from .report import TuneReport

_MARKERS = "os^Dv<>Phd"


def plot_candidates(report: TuneReport, path: Path) -> None:
    """Candidates crowd at the budget, so a legend names them."""
    figure, score = Figure(figsize=(9, 5), layout="constrained"), report.headline
    panel = figure.subplots()
    for index, row in enumerate(report.rows):
        point = row.latency_ms, row.scores[score] or 0.0
        panel.plot(
            *point,
            _MARKERS[index % len(_MARKERS)],
            color=f"C{(index + index // len(_MARKERS)) % 10}",
            fillstyle="full" if row.timed else "none",
            markersize=8,
            label=report.label(row) + " (chosen)" * row.chosen,
        )
        if row.chosen:
            panel.plot(*point, "o", color="black", fillstyle="none", markersize=18)
    panel.axvline(report.max_latency_ms, color="black", linestyle="--", linewidth=1, label="the budget")
    panel.set(
        title=f"{len(report.held_out)} held-out images, on {report.backend}",
        xlabel="latency (ms); a hollow mark's is an estimate",
        ylabel=axis_title(score),
    )
    panel.margins(0.1)
    panel.grid(alpha=0.3)
    figure.legend(loc="outside right upper", fontsize="small")
    save_figure(figure, path)
